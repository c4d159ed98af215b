create table products (
    tenant text not null default current_setting('app.tenant'),
    sku text not null,
    stock int not null check (stock >= 0),
    primary key (tenant, sku)
);

create table orders (
    id bigint generated always as identity primary key,
    tenant text not null default current_setting('app.tenant'),
    sku text not null,
    quantity int not null check (quantity > 0),
    confirmed boolean not null default false,
    foreign key (tenant, sku) references products
);

create index on orders (tenant, id);
create index on orders (id) where not confirmed;
