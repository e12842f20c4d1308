# PostgreSQL, PgBouncer and MariaDB, unpacked from Debian's packages: no service is installed.
DATABASES := .tools/databases/.unpacked

test-servers test-airflows bench-ledger bench-scheduler: $(DATABASES)

$(DATABASES): tests/exporter/databases/unpack.sh
	rm -rf $(@D)
	test $$(id -u) != 0 || apt-get -qq update
	sh $< $(@D)/postgres pgbouncer $$(apt-cache depends postgresql | grep -om1 'postgresql-[0-9]\+')
	sh $< $(@D)/mariadb mariadb-server-core mariadb-client-core
	touch $@
