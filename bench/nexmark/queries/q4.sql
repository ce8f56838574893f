SELECT category, CAST(FLOOR(AVG(closing)) AS BIGINT) AS mean
FROM (
    SELECT category, MAX(price) AS closing
    FROM auctions JOIN bids ON id = auction AND date_time BETWEEN opened AND expires
    GROUP BY id, category
)
GROUP BY category
