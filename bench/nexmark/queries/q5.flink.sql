WITH counts AS (
    SELECT window_start, window_end, auction, COUNT(*) AS offers
    FROM TABLE(HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
    GROUP BY window_start, window_end, auction
), peaks AS (
    SELECT window_start, window_end, MAX(offers) AS most FROM counts GROUP BY window_start, window_end
)
SELECT auction, offers
FROM counts JOIN peaks ON counts.window_start = peaks.window_start AND counts.window_end = peaks.window_end
WHERE offers = most
