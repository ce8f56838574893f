-- Times are in order within a file, but several rows share a millisecond, so each watermark is one behind.
CREATE TABLE bids (
    auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, date_time BIGINT, extra STRING,
    ts AS TO_TIMESTAMP_LTZ(date_time, 3),
    arrived AS PROCTIME(),
    WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND
) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '$path/bids');

CREATE TABLE auctions (
    id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT, opened BIGINT, expires BIGINT,
    seller BIGINT, category BIGINT, auction_extra STRING,
    ts AS TO_TIMESTAMP_LTZ(opened, 3),
    WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND
) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '$path/auctions.csv');

CREATE TABLE people (
    person BIGINT, name STRING, email STRING, credit_card STRING, city STRING, state STRING, joined BIGINT,
    person_extra STRING,
    ts AS TO_TIMESTAMP_LTZ(joined, 3),
    WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND
) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '$path/people.csv');
