SELECT CAST(ts AS DATE) AS bid_day,
    COUNT(*) AS offers,
    COUNT(*) FILTER (WHERE price < 10000) AS low_offers,
    COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_offers,
    COUNT(*) FILTER (WHERE price >= 1000000) AS high_offers,
    COUNT(DISTINCT bidder) AS bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    COUNT(DISTINCT auction) AS all_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bids
GROUP BY CAST(ts AS DATE)
