package hub

import (
	"net"
	"net/url"
	"os"
	"strings"

	"qalsh/bus/relay"
)

// listen is where the set-up has this node listen.
func (s *setup) listen() string {
	if len(s.Nodes) == 0 {
		return DefaultListen
	}
	return bindable(s.Nodes[s.Index])
}

// bindable keeps a loopback address, and else takes its port on every interface:
// a machine behind NAT does not have the address that others know it by.
func bindable(address string) string {
	host, port, _ := net.SplitHostPort(address)
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		return address
	}
	return net.JoinHostPort("0.0.0.0", port)
}

func advertisedURLs(options ServeOptions) (urls []string, err error) {
	for _, address := range options.Advertise {
		if !strings.Contains(address, "://") {
			if _, _, err := splitAddress(address); err != nil {
				return nil, err
			}
			address = webURL(address)
		}
		urls = append(urls, address)
	}
	if len(urls) == 0 {
		return nil, nil
	}
	return urls, relay.CheckURLs(urls)
}

// ownURLs is where clients reach this node if no flag says: at the set-up's
// address while it listens on that port, and else where it listens.
func (n *node) ownURLs(options ServeOptions) []string {
	bound := n.nats.Relay().URLs
	host, _ := os.Hostname()
	if len(options.NATS) > 0 || len(n.setup.Nodes) == 0 {
		return rehost(bound, host)
	}
	address := n.setup.Nodes[n.setup.Index]
	host, port, _ := net.SplitHostPort(address)
	urls := rehost(bound, host)
	if strings.HasSuffix(urls[0], ":"+port) {
		urls[0] = webURL(address)
	}
	return urls
}

// rehost names a host in the URLs that stand for every interface.
func rehost(urls []string, host string) (named []string) {
	for _, address := range urls {
		if parsed, err := url.Parse(address); err == nil && (parsed.Hostname() == "" || net.ParseIP(parsed.Hostname()).IsUnspecified()) {
			parsed.Host = net.JoinHostPort(host, parsed.Port())
			address = parsed.String()
		}
		named = append(named, address)
	}
	return named
}
