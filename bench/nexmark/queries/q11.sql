WITH marked AS (
    SELECT bidder, ts, arrival,
        coalesce(date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY arrival) >= 10000, true) AS is_first
    FROM bids
), numbered AS (
    SELECT bidder, ts, count_if(is_first) OVER (PARTITION BY bidder ORDER BY arrival) AS visit FROM marked
)
SELECT min(ts) AS window_start, max(ts) + INTERVAL 10 SECOND AS window_end, bidder, count(*) AS offers
FROM numbered
GROUP BY bidder, visit
