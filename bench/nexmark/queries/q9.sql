SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, auction_extra,
    bidder, price, date_time, extra
FROM (
    SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, auction_extra,
        bidder, price, date_time, extra,
        ROW_NUMBER() OVER (PARTITION BY id ORDER BY price DESC, date_time) AS place
    FROM auctions
    -- Flink would otherwise keep every field of a bid in the join's state.
    JOIN (SELECT auction, bidder, price, date_time, extra FROM bids) AS offers
        ON id = auction AND date_time BETWEEN opened AND expires
)
WHERE place = 1
