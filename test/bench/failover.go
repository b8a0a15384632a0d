package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"qalsh/test/rig"
)

const (
	failoverTrials = 5
	// cutLasts is long enough for both ends to give the connection up.
	cutLasts      = 10 * time.Second
	outageTimeout = time.Minute
	probeEvery    = 20 * time.Millisecond
)

// failover times each fault until a new call is paid for and cosigned. Another caller keeps the device busy throughout.
func (b *bench) failover() (err error) {
	defer b.unwind(len(b.undo), &err)
	f, err := b.startFleet(3)
	if err != nil {
		return err
	}
	p, err := b.enrolPair(f, "web")
	if err != nil {
		return err
	}
	cable, err := p.device.LayCable()
	if b.undo = append(b.undo, cable.Close); err != nil {
		return err
	}
	if err := b.startPair(p); err != nil {
		return err
	}
	b.undo = append(b.undo, p.keepBusy())

	kill := func(choose func(leader *rig.HubNode, followers []*rig.HubNode) *rig.HubNode) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			leader, followers, err := f.Roles()
			if err != nil {
				return 0, err
			}
			victim := choose(leader, followers)
			victim.Kill()
			took, err := p.awaitService()
			if err := errors.Join(err, victim.Launch()); err != nil {
				return 0, err
			}
			return took, victim.AwaitReady()
		}
	}
	trial := 0
	for _, fault := range []struct {
		row    string
		outage func() (time.Duration, error)
	}{
		{"kill -9 of the leader", kill(func(leader *rig.HubNode, _ []*rig.HubNode) *rig.HubNode { return leader })},
		{"kill -9 of a follower", kill(func(_ *rig.HubNode, followers []*rig.HubNode) *rig.HubNode { return followers[trial%2] })},
		{"kill -9 and restart of all three", func() (time.Duration, error) {
			for _, node := range f.Nodes {
				node.Kill()
			}
			started := make(chan error, 1)
			go func() { started <- f.Start() }()
			took, err := p.awaitService()
			return took, errors.Join(err, <-started)
		}},
		{"a device's network returns from 10 s of silence", func() (time.Duration, error) {
			cable.Cut()
			time.Sleep(cutLasts)
			cable.Mend()
			return p.awaitService()
		}},
	} {
		outages := make([]time.Duration, b.scaled(failoverTrials))
		for trial = range outages {
			if _, err := p.awaitService(); err != nil {
				return err
			}
			if outages[trial], err = fault.outage(); err != nil {
				return fmt.Errorf("after %s: %w", fault.row, err)
			}
		}
		slices.Sort(outages)
		printRow(fmt.Sprintf("Service is back after %s: median of %d (slowest)", fault.row, len(outages)),
			fmt.Sprintf("%.1f s (%.1f s)", outages[len(outages)/2].Seconds(), slices.Max(outages).Seconds()), "target 15 s", "")
	}
	return nil
}

func (p *pair) awaitService() (time.Duration, error) {
	for began := time.Now(); ; time.Sleep(probeEvery) {
		if err := p.call(); err == nil || time.Since(began) > outageTimeout {
			return time.Since(began), err
		}
	}
}

func (p *pair) keepBusy() (stop func() error) {
	stopping := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopping:
				return
			case <-time.After(probeEvery):
				_ = p.call() // some fail in each outage, and test/fleet checks what becomes of those
			}
		}
	}()
	return func() error {
		stopping <- struct{}{}
		return nil
	}
}
