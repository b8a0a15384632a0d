package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

const fleetCredit = 100_000_000

// startFleet starts a hub that runs until it is unwound.
func (b *bench) startFleet(nodes int) (*rig.Fleet, error) {
	dir, err := os.MkdirTemp(b.dir, "fleet-")
	if err != nil {
		return nil, err
	}
	f, err := rig.StartFleet(b.caller.Binary, dir, nodes)
	if err == nil {
		b.undo = append(b.undo, f.Stop)
	}
	return f, err
}

// pair is a fleet's device and an agent of the same name that may call it.
type pair struct {
	device *rig.Device
	home   rig.Home
	caller *client.Client
}

func (b *bench) enrolPair(f *rig.Fleet, name string) (p *pair, err error) {
	p = &pair{home: f.Home("agent-" + name)}
	if p.device, err = f.Enrol(name, fmt.Sprintf(benchPolicy, b.work)); err != nil {
		return nil, err
	}
	return p, f.Agent(p.home, name, fleet.Selector(name), fleetCredit)
}

func (b *bench) startPair(p *pair) (err error) {
	if err := p.device.Start(); err != nil {
		return err
	}
	b.undo = append(b.undo, p.device.Stop)
	if p.caller, err = p.home.Client(p.device.Name); err == nil {
		b.undo = append(b.undo, p.caller.Close)
	}
	return err
}

// call fails unless the command ran, was paid for, and has the hub's cosignature.
func (p *pair) call() error {
	result, err := p.caller.Exec(context.Background(), p.device.Name, program)
	if err == nil && (result.Status != events.Exited || result.Cost == 0 || result.Anchor.State != events.AnchorDone) {
		err = fmt.Errorf("a call through the hub ended %s: %v %+v", result.Status, result.Refusal, result.Anchor)
	}
	return err
}

// seatPair starts a pair whose device and agent can each reach only the given node.
func (b *bench) seatPair(f *rig.Fleet, name string, deviceAt, agentAt *rig.HubNode) (*pair, error) {
	p, err := b.enrolPair(f, name)
	if err != nil {
		return nil, err
	}
	only := func(node *rig.HubNode) func([]string) []string {
		return func([]string) []string { return []string{node.URL} }
	}
	if err := errors.Join(p.device.Reroute(identity.Device, name, only(deviceAt)), p.home.Reroute(identity.Agent, name, only(agentAt))); err != nil {
		return nil, err
	}
	return p, b.startPair(p)
}

// hub times a paid call through a hub against a direct one.
func (b *bench) hub() (err error) {
	defer b.unwind(len(b.undo), &err)
	lone, err := b.startFleet(1)
	if err != nil {
		return err
	}
	three, err := b.startFleet(3)
	if err != nil {
		return err
	}
	leader, followers, err := three.Roles()
	if err != nil {
		return err
	}
	one, oneErr := b.seatPair(lone, "one", lone.Nodes[0], lone.Nodes[0])
	near, nearErr := b.seatPair(three, "near", leader, leader)
	far, farErr := b.seatPair(three, "far", followers[0], followers[1])
	if err := errors.Join(oneErr, nearErr, farErr); err != nil {
		return err
	}
	direct := func() error { _, err := b.do(events.Action{Argv: []string{program}}); return err }
	times, err := b.medians(500, direct, one.call, near.call, far.call)
	if err != nil {
		return err
	}
	for i, row := range []string{"a one-node hub", "a three-node hub, both ends on the leader", "a three-node hub, the ends on the two followers"} {
		printRow("A paid call through "+row, milliseconds(times[i+1]), "direct "+milliseconds(times[0]), milliseconds(times[i+1]-times[0])+" slower; target 4")
	}
	return printHubCosts(three, far, b.scaled(200))
}

// printHubCosts counts what one caller's calls add to the hub's log, and then times many at once.
func printHubCosts(f *rig.Fleet, p *pair, calls int) error {
	before, beforeErr := f.Status()
	callErr := together(1, calls, p.call)()
	after, afterErr := f.Status()
	if err := errors.Join(beforeErr, callErr, afterErr); err != nil {
		return err
	}
	printRow("For each paid call: the hub's appends, the device's, and bytes archived", fmt.Sprintf("%.1f, %.1f, %d B",
		float64(appended(after)-appended(before))/float64(calls), float64(after.ArchivedFrames-before.ArchivedFrames)/float64(calls),
		(after.ArchivedBytes-before.ArchivedBytes)/int64(calls)), "", "")
	const workers = 8
	began := time.Now()
	if err := together(workers, calls, p.call)(); err != nil {
		return err
	}
	printRow("Through a three-node hub, 8 at a time", fmt.Sprintf("%.0f/s", float64(workers*calls)/time.Since(began).Seconds()), "", "")
	return nil
}

func appended(status *fleet.Status) (frames uint64) {
	for _, node := range status.Nodes {
		frames = max(frames, node.Applied)
	}
	return frames
}
