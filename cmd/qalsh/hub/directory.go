package hub

import (
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/registry"
)

// pageSpan bounds the devices that one page looks at.
const pageSpan = 8192

func (t *term) directory(who party, call *fleet.DirectoryCall) (*fleet.Listings, error) {
	if err := checkSelector(call.Devices); err != nil {
		return nil, invalid("%v", err)
	}
	owner, now := who.role == identity.Owner, events.Now()
	retired := owner && call.Retired
	var agent fleet.Agent
	var span []*registry.Device
	var total int64
	t.state.View(func(r *registry.Registry) {
		agent, _ = r.Roll.Named(who.name)
		all := candidates(r, call.Devices, retired)
		total = int64(len(all))
		rest := all[min(max(call.From, 0), total):]
		span = slices.Clone(rest[:min(len(rest), pageSpan)])
	})
	page := &fleet.Listings{Next: max(call.From, 0)}
	for _, device := range span {
		if len(page.List) == fleet.PageItems {
			break
		}
		page.Next++
		if device == nil || device.Retired && !retired {
			continue
		}
		if e := device.Enrolment(); call.Devices.Matches(e.Name, e.Labels) && (owner || agent.Reaches(e.Name, e.Labels, now)) {
			listing := fleet.Listing{Card: device.Newcomer.Card, Retired: device.Retired, Online: t.online(e.Keys)}
			if owner {
				listing.LogKey, listing.Archive, listing.Tree = device.Newcomer.LogKey, device.Archive.Last, device.Archive.Tree
			}
			page.List = append(page.List, listing)
		}
	}
	if page.Next >= total {
		page.Next = 0
	}
	return page, nil
}

// candidates spares a call for one device a walk through the fleet. A name that no device has gives nil.
func candidates(r *registry.Registry, devices fleet.Selector, retired bool) []*registry.Device {
	if retired || strings.HasPrefix(string(devices), "@") {
		return r.Devices
	}
	var named []*registry.Device
	for _, name := range slices.Compact(slices.Sorted(strings.SplitSeq(string(devices), ","))) {
		named = append(named, r.Named(name))
	}
	return named
}

func (t *term) online(device identity.Public) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	from := t.callers[device.Exchange]
	return from != nil && from.joined != nil
}
