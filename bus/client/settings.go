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
	"qalsh/events/identity"
	"qalsh/events/text"
)

// DefaultMaxCents is a request's ceiling where neither it nor the settings name one.
const DefaultMaxCents = 100

// maxHookSeconds bounds a plugin's timeout_s.
const maxHookSeconds = 600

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
		return nil, fmt.Errorf("%s, %w; the agent can do nothing until that is put right", path, err)
	}
	return s, nil
}

func (s *Settings) parse(data []byte) error {
	top, err := parseYAML(data)
	if err != nil || top.empty() {
		return err
	}
	fields, err := top.fields("hosts", "tools", "max_cents", "daily_cap_cents", "cosigners", "middleware")
	if err != nil {
		return err
	}
	if s.Hosts, err = fields["hosts"].strings(func(name string) error { return identity.CheckName(identity.Device, name) }); err != nil {
		return err
	}
	tools, err := fields["tools"].strings(oneOf("tool", events.Tools))
	if err != nil {
		return err
	}
	if tools != nil {
		s.Tools = slices.DeleteFunc(slices.Clone(events.Tools), func(tool events.Tool) bool { return !slices.Contains(tools, string(tool)) })
	}
	if s.MaxCents, err = fields["max_cents"].number(0, events.MaxCents); err != nil {
		return err
	}
	if s.DailyCapCents, err = fields["daily_cap_cents"].number(0, events.MaxCents); err != nil {
		return err
	}
	if s.Cosigners, err = fields["cosigners"].strings(checkCosigner); err != nil {
		return err
	}
	for _, entry := range fields["middleware"].list() {
		if err := s.addMiddleware(entry); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) addMiddleware(entry *setting) error {
	kinds := []struct {
		keys  []string // the first names the kind
		build func(map[string]*setting) (Middleware, error)
	}{
		{[]string{"refuse", "message"}, refuseSetting},
		{[]string{"force_flag", "commands"}, forceFlagSetting},
		{[]string{"redact"}, redactSetting},
		{[]string{"plugin", "hooks", "timeout_s"}, s.pluginSetting},
	}
	for _, kind := range kinds {
		if !entry.has(kind.keys[0]) {
			continue
		}
		fields, err := entry.fields(kind.keys...)
		if err != nil {
			return err
		}
		m, err := kind.build(fields)
		m.own = true
		s.middleware = append(s.middleware, m)
		return err
	}
	return entry.errorf("each entry of middleware needs one of the keys refuse, force_flag, redact and plugin")
}

func refuseSetting(fields map[string]*setting) (Middleware, error) {
	patterns, err := fields["refuse"].someStrings()
	if err != nil {
		return Middleware{}, err
	}
	message, err := fields["message"].string()
	return Middleware{Name: "`refuse`", CommandSending: refusePatterns(patterns, message)}, err
}

func forceFlagSetting(fields map[string]*setting) (Middleware, error) {
	flag, err := fields["force_flag"].string()
	if err != nil {
		return Middleware{}, err
	}
	if fields["commands"] == nil {
		return Middleware{}, fields["force_flag"].errorf(`force_flag needs the commands to add it to, such as commands: ["kubectl apply *"]`)
	}
	patterns, err := fields["commands"].someStrings()
	return Middleware{Name: "`force_flag`", CommandSending: forceFlag(flag, patterns)}, err
}

func redactSetting(fields map[string]*setting) (Middleware, error) {
	patterns, err := fields["redact"].someStrings()
	if err != nil {
		return Middleware{}, err
	}
	redactor, err := text.NewRedactor(patterns)
	if err != nil {
		return Middleware{}, fields["redact"].errorf("%v", err)
	}
	return Middleware{Name: "`redact`", CommandCompleted: redactPattern(redactor)}, nil
}

func (s *Settings) pluginSetting(fields map[string]*setting) (Middleware, error) {
	argv, err := fields["plugin"].someStrings()
	if err != nil {
		return Middleware{}, err
	}
	hooks := []string{hookOpening, hookSending, hookCompleted}
	if fields["hooks"] != nil {
		if hooks, err = fields["hooks"].someStrings(oneOf("hook", hooks)); err != nil {
			return Middleware{}, err
		}
	}
	seconds, err := fields["timeout_s"].number(1, maxHookSeconds)
	p := &plugin{argv: argv, dir: filepath.Dir(s.Path)}
	s.plugins = append(s.plugins, p)
	m := p.middleware(hooks)
	if m.Name = "`" + strings.Join(argv, " ") + "`"; seconds != nil {
		m.Timeout = time.Duration(*seconds) * time.Second
	}
	return m, err
}

func oneOf[T ~string](what string, known []T) func(string) error {
	return func(name string) error {
		if !slices.Contains(known, T(name)) {
			return fmt.Errorf("%s is not a %s: use %s", text.Quote(name), what, listOrNone(known))
		}
		return nil
	}
}
