SELECT name, city, state, id
FROM auctions JOIN people ON seller = person
WHERE category = 10 AND state IN ('or', 'id', 'ca')
