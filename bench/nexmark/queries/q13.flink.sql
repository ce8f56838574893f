-- Flink's file connector has no lookup join, and a plain join would keep every bid. This function looks in a hash map.
SELECT auction, bidder, price, date_time, side_input('$path/side_input.csv', auction % 10000) AS label FROM bids
