SELECT auction, bidder, price * 0.908 AS euros, date_time, extra FROM bids
