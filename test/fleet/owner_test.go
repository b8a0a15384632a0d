package fleet

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/fleet"
)

func TestOwnerRotatesAndRevokes(t *testing.T) {
	e := newEstate(t, "web")
	e.do(e.agent, 0, "exec", "--id", "old", "web", "touch", "x").says("anchored")
	e.do(e.owner, 255, "hub", "invite", "--agent", "bob").says("qalsh rotate bob")
	e.do(e.owner, 255, "grant", "bobb", "@all").says("no agent bobb")
	e.do(e.owner, 255, "grant", "bob", "@all", "--until", "2001-01-01").says("next ten years")
	e.do(e.agent, 255, "grant", "bob", "@all").says("owner")

	token := e.do(e.owner, 0, "rotate", "bob").stdout
	e.soon(e.agent, "revoked or rotated", "exec", "web", "echo", "hi")
	keyPath := filepath.Join(e.agent.Dir, "agents", "bob", "key")
	oldKey, err := os.ReadFile(keyPath)
	e.check(err)
	e.check(e.fleet.Stop())
	e.do(e.agent, 255, "accept", token)
	if key, err := os.ReadFile(keyPath); err != nil || string(key) != string(oldKey) {
		t.Fatalf("a rotation that failed has changed the key: %v", err)
	}
	e.check(e.fleet.Start())
	e.do(e.agent, 0, "accept", token).says("new keys")
	e.do(e.agent, 0, "accept", token)
	e.do(e.fleet.Home("thief"), 255, "accept", token).says("has been used")
	e.soon(e.agent, "anchored", "exec", "web", "echo", "hi")
	e.do(e.agent, 0, "audit", "--verify").says("3¢ in all")
	e.do(e.agent, 0, "receipt", "--offline", "old")
	e.wantSpent(price)

	e.do(e.owner, 0, "grant", "bob", "@role=web", "--until", "now")
	e.soon(e.agent, "has no grant", "exec", "web", "echo", "hi")
	e.do(e.owner, 0, "revoke", "--all", "bob")
	e.do(e.owner, 0, "agents").says("revoked")
	e.soon(e.agent, "revoked or rotated", "exec", "web", "echo", "hi")
}

func TestOwnerKeepsTheBooksAndOperates(t *testing.T) {
	e := newEstate(t, "db", "web")
	parked := e.begin(e.agent, "", "exec", "--id", "ask", "web", "mkdir", "made")
	e.soon(e.owner, "ask  from bob on web", "approve", "--list")
	e.do(e.owner, 0, "approve", "--allow", "ask")
	parked.wait(0)
	e.do(e.owner, 0, "topup", "bob", "20", "--ref", "r1").says("now 517¢")
	e.do(e.owner, 0, "topup", "bob", "20", "--ref", "r1").says("counted before")
	e.do(e.owner, 255, "topup", "bobb", "20").says("no agent bobb")
	e.do(e.owner, 0, "balance", "--json", "--agent", "bob").says(`"available_cents":517`)
	e.do(e.agent, 0, "balance", "--json", "db").says(`"available_cents":517`)
	e.do(e.owner, 0, "statement", "--device", "web").says("+3", "agent:bob")
	e.do(e.owner, 0, "payout", "--device", "web").says("-3¢")

	guest := e.fleet.Home("guest")
	e.do(guest, 0, "accept", e.do(e.owner, 0, "invite", "web", "--agent", "guest", "--credit", "10").stdout)
	e.do(guest, 0, "exec", "web", "touch", "x").says("anchored")
	e.do(e.owner, 0, "topup", "guest", "5", "--device", "web").says("on web: +5¢, now 12¢")
	e.do(guest, 255, "exec", "db", "echo", "hi").says("not paired")
}

func TestOwnerAuditsReplacedAndRemovedDevices(t *testing.T) {
	e := newEstate(t, "db", "web")
	e.do(e.agent, 0, "exec", "--id", "first", "db,web", "touch", "x")
	e.check(e.devices["web"].Stop())
	e.check(e.devices["db"].Stop())
	e.do(e.owner, 0, "hub", "remove", "db")
	e.join("web", "web-anew", e.do(e.owner, 0, "hub", "invite", "--device", "web", "--label", "role=web").stdout)
	e.do(e.agent, 255, "exec", "--id", "first", "web", "touch", "x").says("has replaced web", "nothing ran")
	e.do(e.agent, 0, "exec", "web", "echo", "anew").says("leaf 0")
	e.do(e.agent, 255, "exec", "db", "echo", "hi").says("removed", "nothing ran")

	e.do(e.owner, 0, "audit", "--json").wantStatuses("db:EXITED web:EXITED web:EXITED").says(`"argv":["touch","x"]`)
	e.do(e.owner, 0, "audit", "--json", "db").wantStatuses("db:EXITED").says(`"paid":true`)
	e.do(e.owner, 0, "audit", "--events", "@role=web").says("first")
	if verified := e.do(e.owner, 0, "audit", "--verify"); strings.Count(verified.stdout, "log verified") != 3 || verified.stderr != "" {
		t.Fatal(verified.stdout, verified.stderr)
	}
	e.do(e.owner, 255, "audit", "@role=none").says("no device")
}

func TestOwnerNoticesARolledBackHub(t *testing.T) {
	e := newEstate(t, "web")
	store, earlier := e.fleet.Nodes[0].Dir, filepath.Join(t.TempDir(), "earlier")
	e.check(e.fleet.Stop())
	e.check(exec.Command("cp", "-a", store, earlier).Run())
	e.check(e.fleet.Start())
	e.soon(e.agent, "anchored)", "exec", "web", "echo", "hi")
	e.do(e.owner, 0, "audit", "--verify")

	// A decree that was signed, and whose fate is unknown, keeps its place.
	paths, _ := filepath.Glob(filepath.Join(e.owner.Dir, "owners", "owner", "roll-*.json"))
	var mark struct {
		Decrees int64        `json:"decrees"`
		Head    events.Hash  `json:"head"`
		Signed  fleet.Decree `json:"signed"`
	}
	content, err := os.ReadFile(paths[0])
	e.check(err)
	e.check(json.Unmarshal(content, &mark))
	mark.Signed = fleet.Roll{Decrees: mark.Decrees, Head: mark.Head}.Next("bob", events.Now())
	mark.Signed.Revoke = true
	content, err = json.Marshal(&mark)
	e.check(err)
	e.check(os.WriteFile(paths[0], content, 0o600))
	e.do(e.owner, 255, "grant", "bob", "@all").says("it is revoked")

	e.check(e.device.Stop())
	e.check(e.fleet.Stop())
	e.check(os.RemoveAll(store))
	e.check(os.Rename(earlier, store))
	e.check(e.fleet.Start())
	e.do(e.owner, 255, "grant", "bob", "@all").says("ROLLED BACK", "nothing is signed")
	e.do(e.owner, 1, "audit", "--verify").says("ARCHIVE OF web WAS ROLLED BACK")
	e.check(e.fleet.Decree("bob", func(d *fleet.Decree) { d.Grant = &fleet.Grant{Devices: fleet.All} }))
	e.do(e.owner, 255, "grant", "bob", "@all").says("FORKED")
}

func TestACallRidesOutTheHubsDeath(t *testing.T) {
	e := newEstate(t, "web")
	call := e.begin(e.agent, "", "sh", "web", "touch begun; sleep 1; echo done")
	e.eventually("it has begun", func() bool { return e.holding("begun") == 1 })
	e.fleet.Nodes[0].Kill()
	e.do(e.agent, 255, "exec", "web", "echo", "hi").says("nothing ran")
	e.check(e.fleet.Start())
	call.wait(0).says("done", "cost 6¢")
}
