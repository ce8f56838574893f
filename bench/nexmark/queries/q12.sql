-- The clock decides the windows, so only each bidder's total over them can be checked.
SELECT bidder, count(*) AS offers FROM bids GROUP BY bidder
