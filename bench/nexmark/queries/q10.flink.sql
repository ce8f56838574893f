CREATE TABLE folders (auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING, dt STRING, hm STRING)
PARTITIONED BY (dt, hm)
WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '$out', 'sink.rolling-policy.rollover-interval' = '1min');

SELECT auction, bidder, price, date_time, extra, DATE_FORMAT(ts, 'yyyy-MM-dd') AS dt, DATE_FORMAT(ts, 'HH:mm') AS hm
FROM bids
