SELECT auction, bidder, price, channel, url, date_time, extra
FROM bids
QUALIFY row_number() OVER (PARTITION BY auction, bidder ORDER BY arrival DESC) = 1
