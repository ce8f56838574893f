SELECT auction, price, bidder, date_time, extra
FROM bids
QUALIFY price = max(price) OVER (PARTITION BY date_time // 10000)
