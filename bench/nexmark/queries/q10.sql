SELECT auction, bidder, price, date_time, extra, strftime(ts, '%Y-%m-%d') AS dt, strftime(ts, '%H:%M') AS hm FROM bids
