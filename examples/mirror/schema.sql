CREATE TABLE customers (
    id integer PRIMARY KEY,
    country text NOT NULL,
    email text NOT NULL
);

CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer integer NOT NULL,
    status text NOT NULL,
    total numeric(12, 2) NOT NULL,
    weight numeric,
    placed_at timestamptz NOT NULL,
    paid_at timestamp,
    due date NOT NULL,
    items jsonb
);
