-- `arrival` is a bid's place in the files, which decides ties in time.
CREATE TABLE bids AS
SELECT *, row_number() OVER () AS arrival, epoch_ms(date_time) AS ts
FROM read_csv('$path/bids/*.csv', header = false,
    names = ['auction', 'bidder', 'price', 'channel', 'url', 'date_time', 'extra']);

CREATE TABLE auctions AS
SELECT *, epoch_ms(opened) AS ts
FROM read_csv('$path/auctions.csv', header = false,
    names = ['id', 'item_name', 'description', 'initial_bid', 'reserve', 'opened', 'expires', 'seller', 'category',
        'auction_extra']);

CREATE TABLE people AS
SELECT *, epoch_ms(joined) AS ts
FROM read_csv('$path/people.csv', header = false,
    names = ['person', 'name', 'email', 'credit_card', 'city', 'state', 'joined', 'person_extra']);

CREATE TABLE side_input AS FROM read_csv('$path/side_input.csv', header = false, names = ['key', 'label']);
