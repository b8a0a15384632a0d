package client

import (
	"errors"
	"os"
	"regexp"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
)

func TestInvalidSettingsNameTheirLine(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	path := SettingsPath(home, "worker")
	for yaml, says := range map[string]string{
		"hosts: []\ntool: []":                                    "line 2: unknown key `tool`",
		"\uFEFF# note\r\n\r\nmax_cents: 1.5\r\n":                 "line 3: max_cents: expected a whole number",
		"max_cents: -1":                                          "line 1: max_cents: expected",
		"daily_cap_cents:":                                       "line 1: daily_cap_cents: expected",
		"tools:\n  - ssh_job\n  - ssh_run":                       "line 3: tools: ssh_run is not a tool",
		"hosts: [a, '../b']":                                     "not a valid device name",
		"hosts: [a]\nhosts: [b]":                                 "line 2",
		"hosts: [a":                                              "line 1",
		"hosts: [a]\n---\nhosts: [b]":                            "a second YAML document",
		"- hosts":                                                "line 1: expected keys",
		"middleware:\n  - deny: x":                               "line 2: middleware: each entry",
		"middleware:\n  - refuse: x\n    redact: y":              "line 3: middleware: unknown key `redact`",
		"middleware:\n  - refuse: *shutdown":                     "line 2: `*shutdown` is not an anchor",
		"middleware:\n  - refuse: “echo *”":                      "line 2",
		"middleware:\n  - refuse: echo\u00a0*":                   "line 2",
		"middleware:\n  - refuse:\n    - echo a\n      - echo b": "line 4",
		"middleware:\n  - redact: '[a'":                          "line 2",
		"middleware:\n  - force_flag: -n":                        "line 2: force_flag: it needs the commands",
		"middleware:\n  - plugin: []":                            "line 2: plugin: it must not",
		"middleware:\n  - plugin: [x]\n    hooks: [sshSending]":  "line 3: hooks: sshSending is not a hook",
		"middleware:\n  - plugin: [x]\n    timeout_s: 999999999": "line 3",
	} {
		check(t, os.WriteFile(path, []byte(yaml), 0o600))
		_, err := Open(Options{Home: home})
		wantError(t, err, nil, says)
		wantError(t, err, nil, path)
	}
	check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o666)))
	_, err := Open(Options{Home: home})
	wantError(t, err, nil, "other users can write")
}

func TestAnAbsentListIsAllAndAnEmptyOneIsNone(t *testing.T) {
	for yaml, want := range map[string]bool{
		"": true, settingsTemplate: true, "---\n": true, "hosts: web\ntools: ssh_job": true,
		"hosts: []\ntools: []": false, "hosts:\ntools:\n": false, "hosts: [db]\ntools: [ssh_read_file]": false,
	} {
		var s Settings
		if err := s.parse([]byte(yaml)); err != nil || s.AllowsHost("web") != want || s.AllowsTool(events.ToolJob) != want {
			t.Errorf("%q: got %+v, %v", yaml, s, err)
		}
	}
}

func TestTheTemplatesExamplesAreValid(t *testing.T) {
	var s Settings
	check(t, s.parse(regexp.MustCompile(`(?m)^# ([a-z ])`).ReplaceAll([]byte(settingsTemplate), []byte("$1"))))
	if len(s.middleware) != 4 || *s.MaxCents != 100 || *s.DailyCapCents != 500 || len(s.Tools) != 3 {
		t.Errorf("got %+v", s)
	}
}

func TestHostsAndToolsHoldForEveryCall(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	w.settings("hosts: [other]")
	c := w.open()
	r := argv("true")
	r.Device = "devbox"
	refusedHere(t, c, r, CodeHost, "its hosts are: other")
	_, quote := c.Quote(ctx, "devbox", r.Action)
	_, wallet := c.Wallet(ctx, "devbox", 0)
	_, jobs := c.Jobs(ctx, "devbox")
	_, operator := c.Operator("devbox")
	for _, err := range []error{quote, wallet, jobs, operator} {
		wantError(t, err, nil, "do not let it reach devbox")
	}
	equal(t, "hosts", len(must(c.Hosts(ctx))), 0)

	w.settings("tools: [ssh_read_file]")
	c = w.open()
	refusedHere(t, c, r, events.CodeTool, "its tools are: ssh_read_file")
	equal(t, "an upload", must(c.Upload(ctx, uploadOf(0), nil, nil)).Refusal.Code, events.CodeTool)
	_, hosts := c.Hosts(ctx)
	_, wait := c.WaitJob(ctx, "", "j")
	_, output := c.JobOutput(ctx, "", "j", OutputOptions{}, nil)
	for _, err := range []error{hosts, wait, output} {
		wantError(t, err, nil, "do not give it")
	}
	equal(t, "calls that reached the device", len(w.received(func(*events.Call) bool { return true })), 0)
	do(t, c, fileOp(events.FileRead, "/f"), events.Exited)
}

func TestHostsSaysWhichAreOnline(t *testing.T) {
	w := newWorld(t)
	w.settings("tools: [list_ssh_hosts, ssh_job]")
	check(t, w.home.SavePin("worker", &identity.Pin{Device: "local", Keys: identity.NewSecret().Public(), Address: identity.SocketAddress}))
	hosts := must(w.open().Hosts(t.Context()))
	if up := hosts[0]; !up.Online || up.Primary || up.ID != w.secret.SignKey().Fingerprint() || len(up.Menu.Tools) != 2 {
		t.Errorf("got %+v", up)
	}
	if down := hosts[1]; down.Online || !down.Primary || down.Problem == "" {
		t.Errorf("got %+v", down)
	}
}
