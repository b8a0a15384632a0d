package anchors_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/test/peers"
	"qalsh/test/rig"
)

var binary func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "anchors")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = sync.OnceValues(func() (string, error) { return rig.Build(dir, rig.Race) })
	m.Run()
}

// served is a device called box, and an agent that is paired with it in a home of its own.
type served struct {
	t      *testing.T
	device *rig.Device
	agent  rig.Home
	policy string
	// said is all that the agent's commands have printed.
	said strings.Builder
}

func serve(t *testing.T) *served {
	path, err := binary()
	must(t, err)
	s := &served{t: t, agent: rig.Home{Binary: path, Dir: t.TempDir()}}
	s.policy = fmt.Sprintf("workdir: %s\nallow_commands: ['echo *', 'cat *']\nfiles: {read: [/]}\n", t.TempDir())
	s.device, err = rig.Home{Binary: path, Dir: t.TempDir()}.Serve("box", s.policy)
	must(t, err)
	t.Cleanup(func() { must(t, s.device.Stop()) })
	must(t, s.device.Pair(s.agent, "me", "--credit", "500", "--operator"))
	return s
}

func (s *served) anchorTo(format string, args ...any) {
	must(s.t, s.device.SetPolicy(s.policy+"anchors:\n- "+fmt.Sprintf(format, args...)+"\n"))
}

func (s *served) register(w *peers.Witness) {
	printed, err := s.device.Run("anchors", "--json", "box")
	must(s.t, err)
	log := decode[struct{ Origin, VKey string }](s.t, printed)
	w.Register(log.Origin, log.VKey)
}

func (s *served) run(status int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	command := s.agent.Command(args...)
	command.Stdout, command.Stderr = &out, &errs
	if err := command.Run(); command.ProcessState.ExitCode() != status {
		s.t.Fatalf("qalsh %q: %v, want status %d\n%s%s", args, err, status, &out, &errs)
	}
	s.said.WriteString(out.String() + errs.String())
	return out.String(), errs.String()
}

func (s *served) exec(status int, state events.AnchorState, id string, argv ...string) (anchor *events.Anchor, stderr string) {
	s.t.Helper()
	stdout, stderr := s.run(status, append([]string{"exec", "--json", "--id", id, "box"}, argv...)...)
	if anchor = decode[events.Result](s.t, stdout).Anchor; anchor.State != state {
		s.t.Fatalf("want %s, got %s%s", state, stdout, stderr)
	}
	return anchor, stderr
}

// save writes a request's receipt to a file.
func (s *served) save(id string) (path string, r *events.Receipt) {
	s.t.Helper()
	printed, _ := s.run(0, "receipt", id)
	r, _, err := receipt.Parse([]byte(printed))
	must(s.t, err)
	path = filepath.Join(s.t.TempDir(), "receipt.json")
	must(s.t, os.WriteFile(path, []byte(printed), 0o600))
	return path, r
}

func (s *served) prints(status int, args []string, words ...string) {
	s.t.Helper()
	stdout, stderr := s.run(status, args...)
	contains(s.t, stdout+stderr, words...)
}

func decode[T any](t *testing.T, printed string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(printed), &value))
	return value
}

func TestCLIWithAWitness(t *testing.T) {
	t.Parallel()
	w := peers.StartWitness(t)
	s := serve(t)
	s.register(w)
	s.exec(0, events.Logged, "before", "echo", "a")

	s.anchorTo("{witness: %s, key: %s}", w.URL, w.Key)
	if anchor, _ := s.exec(0, events.AnchorDone, "run", "echo", "b"); !slices.Equal(anchor.Cosigners, []string{w.Key}) || anchor.Trusted != nil {
		t.Fatalf("anchor %+v", anchor)
	}
	s.exec(126, events.AnchorDone, "refusal", "rm", "x")
	file, _ := s.save("before")
	s.prints(0, []string{"verify", file}, "by the file's own word", "not trusted")
	s.prints(0, []string{"verify", "--cosigner", w.Key, file}, w.Key+", trusted")
	stranger := receipt.WitnessKey("witness.test/w", identity.RandomKey())
	s.prints(1, []string{"verify", "--cosigner", stranger, file}, "lacks the cosignature")

	w.Stop()
	anchor, stderr := s.exec(0, events.AnchorFailed, "down", "echo", "c")
	if contains(t, stderr, "warning", "connection refused"); anchor.AnchorTx != nil || len(anchor.Cosigners) != 0 {
		t.Fatalf("anchor %+v", anchor)
	}
	stdout, stderr := s.run(255, "exec", "--cosigner", w.Key, "--id", "held", "box", "echo", "withheld")
	if contains(t, stderr, "the command has run", w.Key); stdout != "" || strings.Contains(stderr, "withheld") {
		t.Fatalf("showed %q and %q", stdout, stderr)
	}
	s.device.Kill()
	s.prints(0, []string{"receipt", "down"}, "as it was stored", `"failed"`)

	w.Start()
	must(t, s.device.Start())
	if _, r := s.save("down"); len(r.Anchors) != 1 || len(r.Awaited) != 0 {
		t.Fatalf("after the restart: %+v, %+v", r.Anchors, r.Awaited)
	}
	s.prints(0, []string{"receipt", "--offline", "--cosigner", w.Key, "down"})

	settings := filepath.Join(s.agent.Dir, "agents", "me.yaml")
	must(t, identity.WriteFile(settings, []byte("cosigners: ["+w.Key+"]\n")))
	s.prints(0, []string{"job", "wait", "box", "held"}, "withheld")
	s.prints(255, []string{"job", "output", "box", "held"}, "no receipt covers")
	s.prints(0, []string{"verify", file}, w.Key+", trusted")

	must(t, s.device.SetPolicy(s.policy))
	s.prints(255, []string{"sh", "box", "echo d"}, "the command has run")
	if _, r := s.save("run"); len(r.Anchors) != 1 {
		t.Fatal("a device that drops its anchor must not strip a stored receipt")
	}
	s.prints(0, []string{"audit", "--events", "box"}, "covered")
}

func TestCLIWithAChain(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	s := serve(t)
	const secret = "s3cr3t-api-key"
	target, err := url.Parse(c.URL)
	must(t, err)
	provider := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL = target }})
	defer provider.Close()
	address := provider.URL + "/v3/" + secret
	s.anchorTo("{evm: %s, key_file: %s}", address, c.spec.KeyFile)

	anchor, _ := s.exec(0, events.AnchorDone, "run", "echo", "a")
	if anchor.AnchorTx == nil || *anchor.TxChecked {
		t.Fatalf("anchor %+v", anchor)
	}
	file, _ := s.save("run")
	s.prints(0, []string{"verify", file}, *anchor.AnchorTx, "not checked")
	s.prints(0, []string{"verify", "--json", "--chain", address, file}, `"anchor_tx_checked":true`)
	s.prints(255, []string{"verify", "--chain", secret, file}, "expected an http or https address")
	printed, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, bytes.ReplaceAll(printed, []byte(*anchor.AnchorTx), []byte("0x"+identity.RandomKey().String())), 0o600))
	s.prints(1, []string{"verify", "--chain", address, file}, "not in the canonical chain")

	described, err := s.device.Run("anchors", "box")
	must(t, err)
	contains(t, described, c.account)
	s.run(126, "file", "read", "box", c.spec.KeyFile)
	s.exec(1, events.AnchorDone, "cat", "cat", c.spec.KeyFile)

	c.Call(nil, "evm_setAutomine", false)
	s.anchorTo("{evm: %s, key_file: %s, wait: false}", address, c.spec.KeyFile)
	s.exec(0, events.AnchorPending, "later", "echo", "b")
	c.pooled(3, "")
	c.Call(nil, "evm_mine")
	peers.Eventually(t, "the receipt to have its transaction", func() bool {
		_, r := s.save("later")
		return len(r.Anchors) == 1 && len(r.Awaited) == 0
	})

	provider.Close()
	s.anchorTo("{evm: %s, key_file: %s}", address, c.spec.KeyFile)
	if anchor, _ := s.exec(0, events.AnchorFailed, "down", "echo", "c"); anchor.AnchorTx != nil {
		t.Fatalf("anchor %+v", anchor)
	}
	s.prints(1, []string{"verify", "--chain", address, file}, "not checked")
	s.anchorTo("{evm: %s, key_file: %s, wait: %[1]s}", address, c.spec.KeyFile)
	s.run(126, "exec", "box", "echo", "d")
	s.save("down")
	s.prints(0, []string{"exec", "--id", "down", "box", "echo", "c"}, "anchoring failed")
	s.prints(0, []string{"audit", "--json", "box"}, `"anchor_tx":"`+*anchor.AnchorTx, `"state":"logged"`)
	s.run(0, "audit", "--events", "box")
	key, err := os.ReadFile(c.spec.KeyFile)
	must(t, err)
	for _, hidden := range []string{secret, strings.TrimPrefix(provider.URL, "http://"), string(key[2:66])} {
		if all := s.said.String() + s.device.Log(); strings.Contains(all, hidden) {
			t.Fatalf("%s was shown:\n%s", hidden, all)
		}
	}
}
