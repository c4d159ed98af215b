-- A table's owner passes every policy, so requests run as a role that owns nothing.
-- Roles belong to the whole server, and another database may have made this one already.
do $$ begin
    create role orders_tenant;
exception when duplicate_object or unique_violation then
end $$;

do $$ begin
    grant orders_tenant to current_user;
exception when unique_violation then
end $$;

grant select, insert, update on products to orders_tenant;
grant select, insert on orders to orders_tenant;

alter table products enable row level security;
alter table orders enable row level security;

create policy own_rows on products using (tenant = current_setting('app.tenant'));
create policy own_rows on orders using (tenant = current_setting('app.tenant'));
