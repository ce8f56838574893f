SELECT auction, bidder, price, date_time
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction, bidder ORDER BY ts) AS place FROM bids)
WHERE place = 1
