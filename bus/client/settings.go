package client

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qalsh/events"
	"qalsh/events/document"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// DefaultMaxCents is a request's ceiling where neither it nor the settings name one.
const DefaultMaxCents = 100

// maxHookTime bounds a plugin's timeout_s.
const maxHookTime = 10 * time.Minute

const settingsTemplate = `# What this agent may do. Each key can only narrow what a device's policy allows.
# The CLI, the MCP server and Go programs read this file when they start.

# hosts: [devbox]                  # which paired devices it may reach; default: all
# tools: [list_ssh_hosts, ssh_read_file, ssh_list_files]   # default: all
# max_cents: 100                   # for one request; no flag or tool can raise it
# daily_cap_cents: 500             # on all devices together, each UTC day
# cosigners: []                    # witnesses' keys; no result is shown until each has cosigned

# middleware:                      # in order
#   - refuse: "git push*--force*"
#   - force_flag: --dry-run=server
#     commands: ["kubectl apply *"]
#   - redact: "AKIA[0-9A-Z]{16}"
#   - plugin: [python3, guard.py]  # speaks JSON lines; runs in this folder
`

// Settings is an agent's settings file, agents/NAME.yaml.
type Settings struct {
	Path          string
	Hosts         []string      // nil: every pinned device
	Tools         []events.Tool // nil: every tool
	MaxCents      *int64
	DailyCapCents *int64
	// Cosigners are the verifier keys of witnesses. A result that lacks one's cosignature is ErrNotCosigned.
	Cosigners []string

	middleware []Middleware
	plugins    []*plugin
}

// SettingsPath is where an agent's settings are.
func SettingsPath(home identity.Home, agent string) string {
	return home.Dir(identity.Agent, agent) + ".yaml"
}

// AllowsHost reports whether the agent may reach a device, if it is pinned.
func (s *Settings) AllowsHost(device string) bool {
	return s.Hosts == nil || slices.Contains(s.Hosts, device)
}

// AllowsTool reports whether the agent has a tool.
func (s *Settings) AllowsTool(tool events.Tool) bool {
	return s.Tools == nil || slices.Contains(s.Tools, tool)
}

// Ceiling is the most that a request may cost, given the ceiling that it asks for (nil: none).
func (s *Settings) Ceiling(asked *int64) int64 {
	switch {
	case asked != nil && s.MaxCents != nil:
		return min(*asked, *s.MaxCents)
	case asked != nil:
		return min(*asked, events.MaxCents)
	case s.MaxCents != nil:
		return *s.MaxCents
	}
	return DefaultMaxCents
}

func loadSettings(path string) (*Settings, error) {
	s := &Settings{Path: path}
	data, err := identity.ReadTrusted(path, identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	if err := s.parse(data); err != nil {
		return nil, fmt.Errorf("the agent can do nothing until its settings are put right: %w", err)
	}
	return s, nil
}

func (s *Settings) parse(data []byte) error {
	file, err := document.Parse(s.Path, data)
	if err != nil || file.Root.IsNull() {
		return err
	}
	fields := file.Root.Fields([]string{"hosts", "tools", "max_cents", "daily_cap_cents", "cosigners", "middleware"})
	s.Hosts = texts(fields["hosts"], func(name string) error { return identity.CheckName(identity.Device, name) })
	if tools := texts(fields["tools"], oneOf("tool", events.Tools)); tools != nil {
		s.Tools = slices.DeleteFunc(slices.Clone(events.Tools), func(tool events.Tool) bool { return !slices.Contains(tools, string(tool)) })
	}
	s.MaxCents, s.DailyCapCents = centsOf(fields["max_cents"]), centsOf(fields["daily_cap_cents"])
	s.Cosigners = texts(fields["cosigners"], checkCosigner)
	for _, entry := range oneOrMore(fields["middleware"]) {
		s.addMiddleware(entry)
	}
	return file.Err()
}

func (s *Settings) addMiddleware(entry *document.Node) {
	for _, kind := range []struct {
		keys  []string // the first names the kind
		build func(map[string]*document.Node) Middleware
	}{
		{[]string{"refuse", "message"}, refuseSetting},
		{[]string{"force_flag", "commands"}, forceFlagSetting},
		{[]string{"redact"}, redactSetting},
		{[]string{"plugin", "hooks", "timeout_s"}, s.pluginSetting},
	} {
		if slices.ContainsFunc(entry.Pairs(), func(pair document.Pair) bool { return pair.Key.Word() == kind.keys[0] }) {
			m := kind.build(entry.Fields(kind.keys))
			m.own = true
			s.middleware = append(s.middleware, m)
			return
		}
	}
	entry.Fail("each entry needs one of the keys refuse, force_flag, redact and plugin")
}

func refuseSetting(fields map[string]*document.Node) Middleware {
	return Middleware{Name: "`refuse`", CommandSending: refusePatterns(someTexts(fields["refuse"]), fields["message"].Prose())}
}

func forceFlagSetting(fields map[string]*document.Node) Middleware {
	if fields["commands"] == nil {
		fields["force_flag"].Fail(`it needs the commands to add it to, such as commands: ["kubectl apply *"]`)
	}
	return Middleware{Name: "`force_flag`", CommandSending: forceFlag(fields["force_flag"].Text(""), someTexts(fields["commands"]))}
}

func redactSetting(fields map[string]*document.Node) Middleware {
	redactor, err := text.NewRedactor(someTexts(fields["redact"]))
	if err != nil {
		fields["redact"].Fail("%v", err)
	}
	return Middleware{Name: "`redact`", CommandCompleted: redactPattern(redactor)}
}

func (s *Settings) pluginSetting(fields map[string]*document.Node) Middleware {
	hooks := []string{hookOpening, hookSending, hookCompleted}
	if fields["hooks"] != nil {
		hooks = someTexts(fields["hooks"], oneOf("hook", hooks))
	}
	p := &plugin{argv: someTexts(fields["plugin"]), dir: filepath.Dir(s.Path)}
	s.plugins = append(s.plugins, p)
	m := p.middleware(hooks)
	m.Name, m.Timeout = "`"+strings.Join(p.argv, " ")+"`", fields["timeout_s"].Seconds(m.Timeout, maxHookTime)
	return m
}

// oneOrMore takes a lone value for a list of one.
func oneOrMore(list *document.Node) []*document.Node {
	if list.IsNull() || list.Kind() == document.List {
		return list.Items()
	}
	return []*document.Node{list}
}

// texts returns nil only if the key is absent.
func texts(list *document.Node, checks ...func(string) error) []string {
	if list == nil {
		return nil
	}
	values := []string{}
	for _, item := range oneOrMore(list) {
		value := item.Text("")
		for _, check := range checks {
			if err := check(value); err != nil {
				item.Fail("%v", err)
			}
		}
		values = append(values, value)
	}
	return values
}

func someTexts(list *document.Node, checks ...func(string) error) []string {
	values := texts(list, checks...)
	if list != nil && len(values) == 0 {
		list.Fail("it must not be empty")
	}
	return values
}

func centsOf(value *document.Node) *int64 {
	if value == nil {
		return nil
	}
	return new(value.Int(0, 0, events.MaxCents))
}

func oneOf[T ~string](what string, known []T) func(string) error {
	return func(name string) error {
		if !slices.Contains(known, T(name)) {
			return fmt.Errorf("%s is not a %s: use %s", text.Quote(name), what, listOrNone(known))
		}
		return nil
	}
}
