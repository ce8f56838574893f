WITH newcomers AS (
    SELECT person, name, window_start, window_end
    FROM TABLE(TUMBLE(TABLE people, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY person, name, window_start, window_end
), sellers AS (
    SELECT seller, window_start, window_end
    FROM TABLE(TUMBLE(TABLE auctions, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY seller, window_start, window_end
)
SELECT person, name, newcomers.window_start
FROM newcomers JOIN sellers
    ON person = seller AND newcomers.window_start = sellers.window_start AND newcomers.window_end = sellers.window_end
