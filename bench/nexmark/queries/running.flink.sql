SELECT auction, price, COUNT(*) OVER so_far AS offers, SUM(price) OVER so_far AS total
FROM bids
WINDOW so_far AS (PARTITION BY auction ORDER BY ts ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)
