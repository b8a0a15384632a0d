package relay

import (
	"net/http"
	"net/url"
	"testing"
)

// UseProxy sends a test's connections through a proxy.
func UseProxy(t *testing.T, proxy *url.URL) {
	proxyFor = http.ProxyURL(proxy)
	t.Cleanup(func() { proxyFor = http.ProxyFromEnvironment })
}
