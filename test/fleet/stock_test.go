package fleet

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/test/rig"
)

func TestAPaidCallThroughAStockCluster(t *testing.T) {
	t.Parallel()
	s := &site{T: t, work: t.TempDir()}
	server, err := rig.BuildNATS(t.TempDir())
	s.check(err)
	cluster, err := rig.StartNATS(server, t.TempDir())
	s.check(err)
	t.Cleanup(cluster.Kill)
	home := func(env []string) rig.Home {
		return rig.Home{Binary: binary, Dir: filepath.Join(t.TempDir(), "home"), Env: env}
	}
	run := func(home rig.Home, args ...string) string {
		t.Helper()
		output, err := home.Run(args...)
		s.check(err)
		return strings.TrimSpace(output)
	}
	node, owner, agent := &rig.HubNode{Home: home(cluster.HubEnv())}, home(cluster.MemberEnv()), home(cluster.MemberEnv())

	run(node.Home, "hub", "init", "--owner", run(owner, "hub", "owner"))
	s.check(node.Launch("--nats", strings.Join(cluster.URLs, ",")))
	t.Cleanup(func() { s.check(node.Stop()) })
	s.check(node.AwaitReady())
	run(owner, "hub", "owner", run(node.Home, "hub", "token", "owner"))

	run(agent, "init-agent", "alice")
	run(agent, "accept", run(owner, "hub", "invite", "--agent", "alice", "--credit", "500"))
	run(owner, "grant", "alice", "web")
	s.device, err = home(cluster.MemberEnv()).EnrolDevice("web", s.policy(""), run(owner, "hub", "invite", "--device", "web"))
	s.check(err)
	s.check(s.device.Start())
	t.Cleanup(s.stopAndVerify)

	var result events.Result
	s.check(json.Unmarshal([]byte(run(agent, "exec", "--json", "web", "touch", "mark")), &result))
	s.want(&result, events.Exited, price, events.AnchorDone)
	if earned := run(owner, "balance", "--device", "web", "--json"); !strings.Contains(earned, `"available_cents":3,`) {
		t.Errorf("the device's earnings are %s", earned)
	}
}
