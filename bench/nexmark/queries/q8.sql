SELECT person, name, epoch_ms(joined // 10000 * 10000) AS window_start
FROM people SEMI JOIN auctions ON person = seller AND joined // 10000 = opened // 10000
