SELECT auction, bidder, price, date_time
FROM bids
QUALIFY row_number() OVER (PARTITION BY auction, bidder ORDER BY arrival) = 1
