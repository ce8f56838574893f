SELECT auction, bidder, price, date_time, label FROM bids JOIN side_input ON auction % 10000 = key
