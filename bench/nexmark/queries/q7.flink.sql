WITH peaks AS (
    SELECT MAX(date_time) / 10000 AS slot, MAX(price) AS highest
    FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY window_start, window_end
)
SELECT auction, price, bidder, date_time, extra
FROM bids JOIN peaks ON price = highest AND date_time / 10000 = slot
