package policy

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/google/jsonschema-go/jsonschema"

	"qalsh/events"
	"qalsh/runner/shell"
)

func loadPreset(t *testing.T, name string, options PresetOptions) *Policy {
	t.Helper()
	data, err := Preset(name, options)
	must(t, err)
	checkSchema(t, data)
	return load(t, string(data))
}

// neverInPresets reads a file, writes one, changes the machine or starts a program.
const neverInPresets = `
	- ps e
	- ps axe
	- ps -ex
	- ps -o environ
	- date -f /etc/shadow
	- date -r /etc/shadow
	- date -us 12:00
	- date 01010000
	- hostname other
	- hostname -F /etc/shadow
	- df /dev/watchdog
	- wc /etc/shadow
	- wc --files0-from=/etc/shadow
	- head /etc/shadow
	- head -n 1 -- /etc/shadow
	- tail -c /etc/shadow
	- tail -5f
	- sort -o /tmp/x
	- sort -ro/tmp/x
	- sort --compress-program=sh
	- sort -T /tmp
	- sort --random-source=/etc/shadow
	- uniq - /tmp/x
	- cut -f1 /etc/shadow
	- grep a /etc/shadow
	- grep -e a /etc/shadow
	- grep -f /etc/shadow
	- grep -r a
	- grep -d recurse a
	- grep a -A /etc/shadow
	- grep a < /etc/shadow
	- echo a > /var/log/x
	- echo /etc/*
	- cat /etc/shadow
	- ls
	- journalctl --vacuum-time=1s
	- journalctl -n --rotate
	- journalctl --file /etc/shadow
	- systemctl status -H host
	- systemctl restart nginx
	- POSIXLY_CORRECT=1 grep a -i`

const alwaysInPresets = `
	+ uptime
	+ df -h /; free -m; uname -sr; id -un; hostname; whoami
	+ date -u +%F
	+ ps aux | grep -iE 'a|b' | sort -k3,3 -nr | head -5
	+ echo 'a;b' | tr ';' '\n' | cut -d ' ' -f 1 | uniq -c | tail -n +2 | wc -l`

func TestRestrictedPresets(t *testing.T) {
	for name, price := range map[string]int64{"inspect": 1, "diagnose": 0} {
		p := loadPreset(t, name, PresetOptions{Workdir: "/"})
		try(t, p, neverInPresets+alwaysInPresets)
		if got := admitted(t, p, argv("uptime")).Price.Flat; got != price {
			t.Errorf("%s: uptime costs %d", name, got)
		}
		for _, finding := range p.Check() {
			if !strings.Contains(finding.Message, "not on path") {
				t.Errorf("%s: %+v", name, finding)
			}
		}
	}
	try(t, loadPreset(t, "inspect", PresetOptions{}), "- head /var/log/a\n- journalctl")
	try(t, loadPreset(t, "diagnose", PresetOptions{}), `
		+ ls -l /var/log; tail -n 50 /var/log/a | grep -c b; grep -i a /var/log/*.log
		+ journalctl -u nginx --since '1 hour ago' -n 20 --no-pager
		+ systemctl status nginx -n 5`)
}

func TestBroadPresets(t *testing.T) {
	const folder = "/srv/a \"b\" #c: 'd', [e]\n{{path}} é😀\\ $f"
	p := loadPreset(t, "workspace", PresetOptions{Workdir: folder, Path: "/opt/my tools::.:/bin:/bin"})
	if c := p.Confinement(); p.Workdir != folder || !slices.Equal(c.Write, []string{folder}) || !p.isStrict() || p.Path != "/opt/my tools:/bin" {
		t.Errorf("%+v", c)
	}
	for _, p := range []*Policy{p, loadPreset(t, "open", PresetOptions{Sandbox: "off"}), loadPreset(t, "open", PresetOptions{RunAs: anotherUser()})} {
		if v := admitted(t, p, sh("for a in b; do c; done")); v.Mode != shell.LoginRaw || v.Price.Flat != 0 {
			t.Errorf("%+v", v)
		}
	}
	for _, c := range []struct {
		name    string
		options PresetOptions
		part    string
	}{
		{"open", PresetOptions{}, "--run-as"}, {"workspace", PresetOptions{}, "--workdir"}, {"nope", PresetOptions{}, "inspect"},
		{"workspace", PresetOptions{Workdir: "/a", Sandbox: "off"}, "strict"}, {"inspect", PresetOptions{Sandbox: "off\nshell: login"}, "one of"},
	} {
		if _, err := Preset(c.name, c.options); err == nil || !strings.Contains(err.Error(), c.part) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func checkSchema(t *testing.T, policy []byte) {
	t.Helper()
	var s jsonschema.Schema
	must(t, json.Unmarshal(Schema(), &s))
	validator, err := s.Resolve(nil)
	must(t, err)
	asJSON, err := yaml.YAMLToJSON(policy)
	must(t, err)
	var value map[string]any
	must(t, json.Unmarshal(asJSON, &value))
	must(t, validator.Validate(value))
}

func TestSchemaAndReferenceHaveTheRealKeys(t *testing.T) {
	var s jsonschema.Schema
	must(t, json.Unmarshal(Schema(), &s))
	reference, err := os.ReadFile("../../docs/policy.md")
	must(t, err)
	for object, keys := range map[*jsonschema.Schema][]string{
		&s: topKeys, s.Defs["files"]: filesKeys, s.Defs["notify"]: notifyKeys, s.Defs["caller"]: callerKeys, s.Defs["value"]: valueKeys,
		s.Defs["witness"]: witnessKeys, s.Defs["chain"]: chainKeys,
		s.Defs["strict"]: slices.Concat(strictKeys, sharedKeys), s.Defs["loose"]: slices.Concat(looseKeys, sharedKeys),
	} {
		if got := slices.Sorted(maps.Keys(object.Properties)); !slices.Equal(got, slices.Sorted(slices.Values(keys))) {
			t.Errorf("the schema has %v, and the loader %v", got, keys)
		}
		for _, key := range keys {
			if !strings.Contains(string(reference), key) {
				t.Errorf("docs/policy.md lacks %s", key)
			}
		}
	}
	if tools := s.Defs["caller"].Properties["tools"].Items.Enum; len(tools) != len(events.Tools) {
		t.Error(tools)
	}
	full, err := os.ReadFile("testdata/full.yaml")
	must(t, err)
	checkSchema(t, full)
}

// Each worked policy is followed by a table of lines and their verdicts.
func TestWorkedPolicies(t *testing.T) {
	reference, err := os.ReadFile("../../docs/policy.md")
	must(t, err)
	_, worked, _ := strings.Cut(string(reference), "\n## Worked policies\n")
	examples := strings.Split(worked, "```yaml\n")[1:]
	if len(examples) != 3 {
		t.Fatalf("%d worked policies", len(examples))
	}
	for _, example := range examples {
		source, table, _ := strings.Cut(example, "```\n")
		checkSchema(t, []byte(source))
		p := load(t, strings.ReplaceAll(source, "run_as: agent", "run_as: "+anotherUser()))
		rows := strings.Split(table, "\n| `")[1:]
		if len(rows) < 4 {
			t.Errorf("%d rows", len(rows))
		}
		for _, row := range rows {
			line, want, _ := strings.Cut(row, "` | ")
			got := "runs"
			_, v, r := judge(p, "worker", sh(strings.ReplaceAll(line, `\|`, "|")))
			if r != nil {
				got = "refused"
			} else if v.Manual {
				got = "waits"
			}
			if !strings.HasPrefix(want, got) {
				t.Errorf("%s: %s (%v)", line, got, r)
			}
		}
	}
}

func TestSuggest(t *testing.T) {
	const rules = "allow_commands: ['echo *']\ndeny_commands: ['rm *']\n"
	var log []events.Transcript
	add := func(caller string, actions ...events.Action) {
		for _, action := range actions {
			log = append(log, events.Transcript{
				CallerName: caller, Action: *action.Shown(),
				Outcome: events.Outcome{Refusal: refuse(events.CodeNotAllowed, "no")},
			})
		}
	}
	wanted := []events.Action{
		argv("du", "-sh", "/var"), sh("echo a | wc -l"), {Argv: []string{"sleep", "010"}, Async: true},
		sh(`printf '%s' 'a"]}` + "\n" + `- [sh]' '*' "" no '#' 'é` + "\u202e😀'"), argv("python3", "-c", "pass"),
	}
	add("worker", wanted...)
	add("other", wanted[0], wanted[0])
	add("worker", argv("echo", "a"), argv("rm", "a"), sh("id; rm a"), sh("echo id | bash"), sh("cat $F"), sh("env A=hunter2 id"))

	draft := Suggest(log, load(t, rules))
	holds(t, draft, "allowed_commands:\n  # Refused 3 times.\n  - {argv: [du, \"-sh\", /var], exact: true, callers: [other, worker]}\n",
		"amounts to any command", "# - {argv: [bash]", "Check what it runs", "Left out: 2")
	p := load(t, rules+draft)
	for _, action := range wanted {
		admitted(t, p, action)
	}
	if len(p.rules.all) != len(wanted)+1 || strings.Contains(draft, "hunter2") {
		t.Error(draft)
	}
	try(t, p, "- du -sh /var /etc\n- echo id | bash")
	holds(t, Suggest(log, nil), "[echo, a]")
	holds(t, Suggest(log[:1], p), "no refused command")
}
