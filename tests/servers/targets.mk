# Real servers under .tools/bin, and the tests that need them. This needs Go and Debian's apt, but
# not root. Other folders add their own prerequisites to `test-servers`.
SERVER_TOOLS := tests/servers/tools

.PHONY: test-servers

test-servers: $(VENV) .tools/bin/victoria-logs .tools/bin/prometheus
	$(PYTEST) -n 3 --dist loadgroup -m "servers and not airflows" $(ARGS)

.tools/bin/victoria-logs .tools/bin/vlagent: $(SERVER_TOOLS)/go.mod $(SERVER_TOOLS)/go.sum
	go build -C $(SERVER_TOOLS) -o $(CURDIR)/$@ github.com/VictoriaMetrics/VictoriaLogs/app/$(@F)
	touch $@

.tools/bin/promtool .tools/bin/amtool: .tools/bin/prometheus ;

# Debian 12 has promtool inside the prometheus package; Debian 13 has it apart.
.tools/bin/prometheus:
	rm -rf .tools/prometheus && mkdir -p .tools/prometheus .tools/bin
	cd .tools/prometheus && apt-get download --quiet prometheus prometheus-alertmanager \
		$$(apt-cache pkgnames promtool | grep -x promtool)
	cd .tools/prometheus && for package in *.deb; do dpkg-deb --extract $$package . || exit; done
	cd .tools/prometheus/usr/bin && cp amtool promtool prometheus $(CURDIR)/.tools/bin/
	rm -rf .tools/prometheus
