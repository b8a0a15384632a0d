package hub

import (
	"slices"
	"time"

	"qalsh/bus/relay"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/registry"
)

// A node reports at each reportInterval, and counts as down after downAfter.
const (
	reportInterval = time.Second
	downAfter      = 4 * reportInterval
)

// hear records where a node is served, so that a later leader knows it too.
func (t *term) hear(report fleet.NodeReport) (uint64, error) {
	t.mu.Lock()
	t.heard[report.Name] = heard{time.Now(), report.Applied}
	t.mu.Unlock()
	var known bool
	t.state.View(func(r *registry.Registry) {
		known = slices.ContainsFunc(r.Nodes, func(n fleet.NodeReport) bool { return n.Name == report.Name && slices.Equal(n.URLs, report.URLs) })
	})
	if !known {
		if err := t.record(&fleet.Fact{Node: &fleet.NodeReport{Name: report.Name, URLs: report.URLs}}); err != nil {
			return 0, err
		}
	}
	return t.state.Position().Seq, nil
}

// nodes lists those that have reported, and then any that the set-up names and that never have.
func (n *node) nodes() (nodes []fleet.NodeReport) {
	n.state.View(func(r *registry.Registry) { nodes = slices.Clone(r.Nodes) })
	for i, address := range n.setup.Nodes {
		if name := nodeName(i); !slices.ContainsFunc(nodes, func(known fleet.NodeReport) bool { return known.Name == name }) {
			nodes = append(nodes, fleet.NodeReport{Name: name, URLs: []string{webURL(address)}})
		}
	}
	return nodes
}

// relay is where the hub is served now.
func (n *node) relay() identity.Relay {
	served := n.advertised
	served.URLs = nil
	for _, node := range n.nodes() {
		served.URLs = append(served.URLs, node.URLs...)
	}
	served.URLs = distinct(append(served.URLs, n.advertised.URLs...))
	return served
}

func distinct(urls []string) (kept []string) {
	for _, url := range urls {
		if !slices.Contains(kept, url) && len(kept) < relay.MaxURLs {
			kept = append(kept, url)
		}
	}
	return kept
}

func (t *term) status() *fleet.Status {
	status := &fleet.Status{
		Leader: t.name, Relay: t.relay(), Ledger: t.state.Totals(),
		Witness: receipt.WitnessKey(fleet.WitnessName(t.hub.Keys), t.hub.Keys.Sign),
	}
	t.state.View(func(r *registry.Registry) {
		for _, device := range r.Devices {
			if !device.Retired {
				status.Devices++
			}
			status.ArchivedFrames += device.Archive.Last.Seq
			status.ArchivedBytes += device.Archive.Head().Bytes
		}
		for _, agent := range r.Roll.Agents {
			if !agent.Keys.Sign.IsZero() {
				status.Agents++
			}
		}
	})
	nodes, own := t.nodes(), heard{time.Now(), t.state.Position().Seq}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, from := range t.callers {
		if from.joined != nil {
			status.Online++
		}
	}
	t.heard[t.name] = own
	for _, node := range nodes {
		last := t.heard[node.Name]
		node.Applied = last.applied
		status.Nodes = append(status.Nodes, fleet.NodeStatus{NodeReport: node, Up: time.Since(last.at) < downAfter})
	}
	return status
}
