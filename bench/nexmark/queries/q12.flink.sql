SELECT window_start, window_end, bidder, COUNT(*) AS offers
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(arrived), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end
