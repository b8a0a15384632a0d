package store

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

var noon = events.Time(time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC).UnixMicro())

func promise(id string, cents int64, until events.Time) Promise {
	return Promise{Voucher: events.Voucher{ID: id, Cents: cents}, Least: cents, Until: until}
}

func spending(t *testing.T, dir string) *Spending {
	s := NewSpending(dir)
	t.Cleanup(func() { s.Close() })
	return s
}

func reserve(t *testing.T, s *Spending, now events.Time, p Promise) {
	t.Helper()
	if _, err := s.Reserve(now, p, nil); err != nil {
		t.Fatal(err)
	}
}

// wantUsed asks for a voucher that cannot fit, to learn what counts against the cap.
func wantUsed(t *testing.T, s *Spending, now events.Time, want int64) {
	t.Helper()
	_, err := s.Reserve(now, promise("probe", 1, now), new(int64(0)))
	if over, ok := errors.AsType[*OverCap](err); !ok || over.Used != want {
		t.Errorf("got %v, want %d used", err, want)
	}
}

func TestANewDayInheritsOnlyVouchersThatCanStillBeCharged(t *testing.T) {
	s, tomorrow := spending(t, t.TempDir()), noon.Add(24*time.Hour)
	reserve(t, s, noon, promise("settled", 12, noon))
	reserve(t, s, noon, promise("lost", 100, noon))
	reserve(t, s, noon, promise("long", 900, tomorrow))
	reserve(t, s, noon, promise("long", 1000, tomorrow))
	for _, want := range []int64{12, 0} {
		if signed, err := s.Settle(noon, events.HoldKey{ID: "settled"}, 10); signed != want || err != nil {
			t.Errorf("settled against %d, %v", signed, err)
		}
	}
	wantUsed(t, s, noon.Add(time.Hour), 1110)
	wantUsed(t, s, noon.Add(-24*time.Hour), 1110) // setting the clock back frees nothing
	wantUsed(t, s, tomorrow, 1000)
}

func TestTooManyVouchersStillCount(t *testing.T) {
	s := spending(t, t.TempDir())
	for i := range maxOutstanding + 5 {
		reserve(t, s, noon, promise(fmt.Sprint(i), 2, noon))
	}
	wantUsed(t, s, noon, 2*(maxOutstanding+5))
}

func TestTheLockHoldsBetweenOpenFiles(t *testing.T) {
	dir := t.TempDir()
	var granted atomic.Int64
	var group sync.WaitGroup
	for process := range 4 {
		s := spending(t, dir)
		group.Go(func() {
			for i := range 100 {
				if cents, err := s.Reserve(noon, promise(fmt.Sprint(process, i), 1, noon), new(int64(250))); err == nil {
					granted.Add(cents)
				}
			}
		})
	}
	group.Wait()
	if granted.Load() != 250 {
		t.Errorf("%d cents were granted under a cap of 250", granted.Load())
	}
}

func TestACheckpointOnlyAdvances(t *testing.T) {
	c := NewCheckpoint(t.TempDir(), identity.Key{1})
	defer c.Close()
	tree := func(size int64) events.Tree { return events.Tree{Size: size, Root: events.Hash{byte(size)}} }
	for _, step := range [][3]int64{{0, 5, 5}, {5, 3, 5}, {4, 9, 5}, {0, 9, 5}, {5, 9, 9}} {
		if stored, err := c.Advance(tree(step[0]), tree(step[1])); stored != tree(step[2]) || err != nil {
			t.Errorf("from %d to %d: stored %d, %v", step[0], step[1], stored.Size, err)
		}
	}
}

func TestDamageIsAnErrorAndZerosAreNot(t *testing.T) {
	dir := t.TempDir()
	c, s := NewCheckpoint(dir, identity.Key{1}), spending(t, dir)
	defer c.Close()
	if err := c.Drop(); err != nil {
		t.Fatal(err)
	}
	for content, damaged := range map[string]bool{"": false, string(make([]byte, 88)): false, "v1 7": true, fmt.Sprintf("%088d", 1): true} {
		if err := errors.Join(os.WriteFile(c.path, []byte(content), 0o600), os.WriteFile(s.path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
		_, loadErr := c.Load()
		_, reserveErr := s.Reserve(noon, promise("a", 1, noon), nil)
		if (loadErr != nil) != damaged || (reserveErr != nil) != damaged {
			t.Errorf("%q: %v; %v", content, loadErr, reserveErr)
		}
	}
}

func TestAChatsMarkExpiresWhenIdle(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	used, idle := NewChat(dir, "used"), NewChat(dir, "idle")
	if err := errors.Join(used.Open(now, true), idle.Open(now, false)); err != nil {
		t.Fatal(err)
	}
	used.Resume(now.Add(chatLife / 2))
	later := now.Add(chatLife + time.Hour)
	if open, _ := idle.Resume(later); open {
		t.Error("the idle chat is still open")
	}
	if open, setUp := used.Resume(later); !open || !setUp {
		t.Errorf("the chat in use: open %v, set up %v", open, setUp)
	}
	if err := NewChat(dir, "new").Open(later, false); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(idle.path); err == nil {
		t.Error("the idle chat's mark was not removed")
	}
}
