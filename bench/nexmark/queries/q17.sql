SELECT auction, CAST(ts AS DATE) AS bid_day,
    COUNT(*) AS offers,
    COUNT(*) FILTER (WHERE price < 10000) AS low_offers,
    COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_offers,
    COUNT(*) FILTER (WHERE price >= 1000000) AS high_offers,
    MIN(price) AS lowest, MAX(price) AS highest, SUM(price) AS total, CAST(FLOOR(AVG(price)) AS BIGINT) AS mean
FROM bids
GROUP BY auction, CAST(ts AS DATE)
