package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/bus/hublink"
	"qalsh/bus/journal"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/stages/audit"
	"qalsh/test/rig"
)

const (
	deepPocket     = 1_000_000
	callersEach    = 3
	betweenCalls   = 15 * time.Millisecond
	proofOfService = 10 // paid and cosigned results
)

func TestFaultsUnderLoadRepeatNoRunAndLoseNoReceiptOrCent(t *testing.T) {
	t.Parallel()
	f, err := rig.StartFleet(binary, t.TempDir(), 3)
	s := &site{T: t}
	s.check(err)
	t.Cleanup(func() { s.check(f.Stop()) })
	home := f.Home("agent")
	s.check(f.Agent(home, "alice", fleet.All, deepPocket))
	caller, err := home.Client("alice")
	s.check(err)
	defer caller.Close()

	targets := []*target{newTarget(t, f, "web1"), newTarget(t, f, "web2")}
	web1, web2 := targets[0], targets[1]
	var (
		load     sync.WaitGroup
		finished atomic.Bool
	)
	defer load.Wait()
	defer finished.Store(true)
	for range callersEach {
		for _, target := range targets {
			load.Go(func() { target.keepCalling(caller, &finished) })
		}
	}
	awaitService := func() { web1.awaitService(); web2.awaitService() }
	awaitService()

	for _, victim := range []string{"the leader", "a follower"} {
		t.Log("killing", victim)
		node, followers, err := f.Roles()
		if s.check(err); victim == "a follower" {
			node = followers[0]
		}
		node.Kill()
		awaitService()
		s.check(node.Launch())
		s.check(node.AwaitReady())
		awaitService()
	}

	t.Log("killing all three")
	for _, node := range f.Nodes {
		node.Kill()
	}
	s.check(f.Start())
	awaitService()

	t.Log("cutting web2 off")
	func() {
		web2.cable.Cut()
		defer web2.cable.Mend()
		// A call on the open conversation would be in doubt, and so wait for the device to return.
		newcomer, err := home.Client("alice")
		s.check(err)
		defer newcomer.Close()
		web2.eventually("web2 reads as offline, and nothing runs", func() bool {
			_, err := newcomer.Exec(t.Context(), "web2", "true")
			failure, ok := errors.AsType[*client.Error](err)
			return ok && errors.Is(err, client.ErrOffline) && !failure.MayHaveRun
		})
		web1.awaitService()
	}()
	awaitService()
	finished.Store(true)
	load.Wait()

	// No hold is old enough to expire, so each must have been settled or voided.
	var books fleet.Totals
	web1.eventually("no hold is open", func() bool {
		status, err := f.Status()
		s.check(err)
		books = status.Ledger
		return books.Holds == 0
	})
	spent := web1.reckon(f) + web2.reckon(f)
	if want := (fleet.Totals{Funded: deepPocket, Wallets: deepPocket - spent, Earnings: spent}); books != want {
		t.Errorf("the ledger sums to %+v, and the receipts to %+v", books, want)
	}
}

// target is a device under load. Each run of a request leaves a new file that is named after its id.
type target struct {
	site
	cable *rig.Cable

	mu       sync.Mutex
	results  map[string]*events.Result
	served   []time.Time // when each paid and cosigned call began
	failures int
}

func newTarget(t *testing.T, f *rig.Fleet, name string) *target {
	d := &target{site: site{T: t, work: t.TempDir()}, results: map[string]*events.Result{}}
	var err error
	d.device, err = f.Enrol(name, d.policy("  - \"mktemp *\"\n"))
	d.check(err)
	d.cable, err = d.device.LayCable()
	d.check(err)
	t.Cleanup(func() { d.check(d.cable.Close()) })
	d.check(d.device.Start())
	t.Cleanup(d.device.Kill)
	return d
}

// keepCalling sends each request again, by its id, until it has a result.
func (d *target) keepCalling(caller *client.Client, finished *atomic.Bool) {
	for id := events.NewID(); !finished.Load(); time.Sleep(betweenCalls) {
		began := time.Now()
		request := client.Request{Device: d.device.Name, ID: id, Action: events.Action{Argv: []string{"mktemp", "run." + id + ".XXXXXXXX"}}}
		result, err := caller.Do(context.Background(), request)
		d.mu.Lock()
		if err == nil {
			d.results[id], id = result, events.NewID()
			if result.Cost == price && result.Anchor.State == events.AnchorDone {
				d.served = append(d.served, began)
			}
		} else if d.failures++; !errors.Is(err, client.ErrUnreachable) {
			d.Errorf("a fault reached the caller as: %v", err)
		}
		d.mu.Unlock()
	}
}

func (d *target) awaitService() {
	d.Helper()
	since := time.Now()
	d.eventually(d.device.Name+" serves", func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return len(d.served) >= proofOfService && d.served[len(d.served)-proofOfService].After(since)
	})
	d.Log(d.device.Name, "serves after", time.Since(since).Round(100*time.Millisecond))
}

// reckon stops the device, and compares what ran, what was delivered, both copies
// of the log, and the device's earnings. It returns what the receipts cost.
func (d *target) reckon(f *rig.Fleet) (cost int64) {
	d.check(d.device.Stop())
	files, err := os.ReadDir(d.work)
	d.check(err)
	runs := map[string]int64{}
	for _, file := range files {
		runs[strings.Split(file.Name(), ".")[1]]++
	}
	statuses := map[string]int{}
	for id, result := range d.results {
		want := int64(1)
		if result.Status != events.Exited {
			want = 0
			if result.Status != events.Refused || result.Refusal.Code != events.CodeHubDown {
				d.Errorf("%s ended as %s: %v %q", id, result.Status, result.Refusal, result.Notes)
			}
		}
		if runs[id] != want || result.Cost != want*price {
			d.Errorf("%s is %s, ran %d times and cost %d cents", id, result.Status, runs[id], result.Cost)
		}
		cost += result.Cost
		statuses[fmt.Sprint(result.Status, ", ", result.Anchor.State)]++
	}
	d.Log(d.device.Name, statuses, "after", d.failures, "failed attempts")
	earned, err := f.Balance(events.DeviceAccount(d.device.Name))
	if d.check(err); earned.Available != cost || int64(len(files))*price != cost {
		d.Errorf("%s ran %d commands and earned %d cents, and its receipts come to %d", d.device.Name, len(files), earned.Available, cost)
	}

	own, archived := d.auditOwnLog(), d.auditArchive(f)
	for where, log := range map[string]audited{"log": own, "archive": archived} {
		for id, result := range d.results {
			if row := log.rows[id]; row.Transcript.Hash() != *result.Transcript || row.Index != result.Anchor.Index {
				d.Errorf("the %s of %s lacks the receipt of %s", where, d.device.Name, id)
			}
		}
		if log.report.Captured != cost || log.report.Unpaid != 0 || log.report.Settling != 0 || log.report.Open != 0 {
			d.Errorf("the %s of %s verifies as %+v, and its receipts come to %d cents", where, d.device.Name, log.report, cost)
		}
	}
	return cost
}

// audited is a log that has been verified.
type audited struct {
	rows   map[string]events.Row
	report *events.Report
}

func (d *target) audit(answer func(context.Context, *events.AuditOrder, func(*events.Reply) error) error) audited {
	log := audited{rows: map[string]events.Row{}}
	for _, order := range []events.AuditOrder{{}, {Verify: true}} {
		d.check(answer(d.Context(), &order, func(reply *events.Reply) error {
			for _, row := range reply.Rows {
				log.rows[row.Transcript.Request.Body.ID] = row
			}
			if reply.Report != nil {
				log.report = reply.Report
			}
			return nil
		}))
	}
	return log
}

func (d *target) auditOwnLog() audited {
	operator, err := device.Operate(d.Context(), identity.Home(d.device.Dir), d.device.Name)
	d.check(err)
	defer operator.Close()
	return d.audit(operator.Answer)
}

func (d *target) auditArchive(f *rig.Fleet) (log audited) {
	owner, _, err := fleet.LoadOwner(identity.Home(f.Owner.Dir))
	d.check(err)
	d.check(f.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error {
		listed, err := link.Directory(ctx, fleet.Selector(d.device.Name), false)
		d.check(err)
		key := listed[0].Card.Enrolment.Body.Keys.Sign
		sealer, err := fleet.UnwrapLogKey(owner, key, listed[0].LogKey)
		archive := audit.Source{Device: d.device.Name, Key: key, Commits: func(ctx context.Context, _ bool, each func(*events.Commit) error) error {
			return journal.Decode(link.ReadArchive(ctx, key, 0), fleet.DeviceLog, key, sealer, each)
		}}
		d.check(err)
		log = d.audit(archive.Answer)
		return nil
	}))
	return log
}
