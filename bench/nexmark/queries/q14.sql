SELECT auction, bidder, price * 0.908 AS euros,
    CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN 'day' WHEN HOUR(ts) <= 6 OR HOUR(ts) >= 20 THEN 'night' ELSE 'other' END
        AS part,
    date_time, extra,
    CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS letters
FROM bids
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000
