SELECT auction, count(*) AS offers
FROM bids, range(5) AS earlier(slides)
GROUP BY auction, date_time // 2000 - slides
QUALIFY offers = max(offers) OVER (PARTITION BY date_time // 2000 - slides)
