package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"qalsh/events/fleet"
	"qalsh/events/identity"
)

const (
	// FewHosts is the most devices behind a hub that Hosts asks for their menus.
	FewHosts = 8
	// hostsAtOnce bounds the devices that are asked for their menus together.
	hostsAtOnce = 64
	// directoryTimeout is how long Hosts waits for the hub before it makes do with the pins.
	directoryTimeout = 10 * time.Second
)

func hostOf(pin *identity.Pin) Host {
	return Host{Name: pin.Device, ID: pin.Keys.Sign.Fingerprint(), Address: pin.Address, Labels: pin.Labels}
}

func (l *listed) host() Host {
	if l.problem != nil {
		return Host{Name: l.name, Address: identity.RelayAddress, Problem: l.problem.Error()}
	}
	host := hostOf(l.pin)
	host.Labels, host.Online = l.labels, l.online
	return host
}

// survey lists the hosts that a selector chooses, sorted by name, and which of them to ask for a menu.
func (c *Client) survey(ctx context.Context, devices fleet.Selector, allMenus bool) (hosts []Host, ask map[string]bool, err error) {
	var found []listed
	var hubDown error
	if c.fleet != nil {
		briefly, cancel := context.WithTimeout(ctx, directoryTimeout)
		defer cancel()
		if found, hubDown = c.fleet.list(briefly, devices, c.settings.AllowsHost); hubDown != nil && briefly.Err() != nil {
			found, hubDown = nil, explain(ErrUnreachable, "the hub does not answer")
		}
	}
	pins, err := c.Devices()
	if err != nil {
		return nil, nil, err
	}
	byName := map[string]Host{}
	ask = map[string]bool{}
	online := 0
	for i := range found {
		if byName[found[i].name] = found[i].host(); found[i].online {
			online++
		}
	}
	for name, host := range byName {
		ask[name] = host.Online && (allMenus || online <= FewHosts)
	}
	for _, pin := range pins {
		host := hostOf(&pin)
		switch {
		case !devices.Matches(pin.Device, pin.Labels):
		case pin.Vouched == 0:
			if known := byName[pin.Device]; known.ID != host.ID {
				byName[pin.Device], ask[pin.Device] = host, true
			}
		case hubDown != nil:
			host.Problem = hubDown.Error()
			byName[pin.Device] = host
		}
	}
	if len(byName) == 0 {
		return nil, nil, hubDown
	}
	for _, host := range byName {
		hosts = append(hosts, host)
	}
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.Name, b.Name) })
	return hosts, ask, nil
}
