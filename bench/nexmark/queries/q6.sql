SELECT seller, CAST(FLOOR(AVG(closing)) AS BIGINT) AS mean
FROM (
    SELECT seller, closing, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY id DESC) AS place
    FROM (
        SELECT id, seller, MAX(price) AS closing
        FROM auctions JOIN bids ON id = auction AND date_time BETWEEN opened AND expires
        GROUP BY id, seller
    )
)
WHERE place <= 10
GROUP BY seller
