SELECT auction, bidder, price, channel, url, date_time, extra,
    item_name, description, initial_bid, reserve, opened, expires, seller, category, auction_extra
FROM bids JOIN auctions ON auction = id
WHERE category = 10
