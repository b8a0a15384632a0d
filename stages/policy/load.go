package policy

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qalsh/events"
	"qalsh/events/document"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/runner"
	"qalsh/runner/files"
	"qalsh/runner/sandbox"
)

// The defaults.
const (
	defaultPath           = "/usr/local/bin:/usr/bin:/bin"
	defaultManualTimeout  = 300 * time.Second
	defaultMaxCostCents   = 100
	defaultOutputBytes    = 64 << 10
	defaultFileBytes      = 256 << 10 // a page of a file
	defaultArgvRuntime    = 30 * time.Second
	defaultLineRuntime    = 60 * time.Second
	defaultMaxLineRuntime = 120 * time.Second
	defaultJobRuntime     = 24 * time.Hour
	defaultConcurrent     = 8
	defaultJobs           = 16
	defaultParked         = 64
	defaultRequestsPerS   = 200
	defaultLogBytesPerDay = 1 << 30
)

// The highest values that make sense, where package events sets none.
const (
	mostAtOnce         = 10_000
	mostRequestsPerS   = 1_000_000
	mostLogBytesPerDay = 1 << 50
)

var (
	topKeys = []string{
		"$schema", "enabled", "allowed_callers", "run_as", "workdir", "path", "allowed_commands", "allow_commands", "deny_commands",
		"shell", "allow_env", "files", "read_only", "sandbox", "network", "redact", "approval_mode", "manual_timeout_s", "notify",
		"cost_cents", "max_cost_cents", "max_output_bytes", "on_output_cap", "max_runtime_s", "max_job_runtime_s",
		"max_concurrent_operations", "max_jobs", "max_parked", "max_requests_per_s", "max_log_bytes_per_day", "callers", "anchors",
	}
	filesKeys  = []string{"read", "write"}
	notifyKeys = []string{"command", "webhook"}
	callerKeys = []string{"tools", "read_only", "deny_commands", "approval_mode", "max_cost_cents", "max_requests_per_s", "max_log_bytes_per_day"}
)

type fields = map[string]*document.Node

// Parse loads a policy: JSON if path ends in .json, and otherwise YAML. Every
// error names the file and a line.
func Parse(path string, data []byte, host Host) (*Policy, error) {
	doc, err := document.Parse(path, data)
	if err != nil {
		return nil, err
	}
	top := doc.Root.Fields(topKeys)
	p := &Policy{lines: map[string]int{}, dangerous: map[string][]string{}, terms: loadTerms(top)}
	for _, pair := range doc.Root.Pairs() {
		p.lines[pair.Key.Word()] = pair.Key.Line()
	}
	p.loadLimits(top)
	host.Hidden = slices.Concat(host.Hidden, p.loadAnchors(top["anchors"]))
	p.loadMachine(top, path, host)
	p.loadCallers(top)
	p.loadRules(top)
	p.loadDirect(top)
	p.loadOutlets(top)
	// The kill switch must work in a file that has nothing else right with it.
	if doc.Err() == nil && p.Enabled {
		p.checkSafety(doc)
	}
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Policy) loadLimits(top fields) {
	p.Enabled = top["enabled"].Bool(true)
	p.shell = top["shell"].Choice(shellChecked, shellChecked, shellLogin, shellOff)
	p.variables = loadVariables(top["allow_env"])
	p.ManualTimeout = top["manual_timeout_s"].Seconds(defaultManualTimeout, events.MaxTimeLimit)
	p.jobRuntime = top["max_job_runtime_s"].Seconds(defaultJobRuntime, events.MaxTimeLimit)
	p.MaxCostCents = top["max_cost_cents"].Int(defaultMaxCostCents, 0, events.MaxCents)
	p.MaxConcurrent = top["max_concurrent_operations"].Int(defaultConcurrent, 1, mostAtOnce)
	p.MaxJobs = top["max_jobs"].Int(defaultJobs, 0, mostAtOnce)
	p.MaxParked = top["max_parked"].Int(defaultParked, 1, mostAtOnce)
	p.MaxRequestsPerS = top["max_requests_per_s"].Int(defaultRequestsPerS, 1, mostRequestsPerS)
	p.MaxLogBytesPerDay = top["max_log_bytes_per_day"].Int(defaultLogBytesPerDay, 1, mostLogBytesPerDay)
}

// loadMachine reads who runs commands, where, and within what.
func (p *Policy) loadMachine(top fields, policyPath string, host Host) {
	runAs := top["run_as"].Text("")
	var err error
	if p.remote = host.Remote; p.remote != nil {
		p.user = p.remote.User()
	} else if p.user, err = runner.LookupUser(runAs); err != nil && runAs != "" {
		top["run_as"].Fail("%v", err)
	}
	if p.Workdir = filepath.Join("/", p.user.Home); top["workdir"] != nil {
		p.Workdir = p.absolute(top["workdir"], top["workdir"].Text(""))
	}
	p.realWorkdir = p.resolved(p.Workdir)

	dirs := strings.Split(top["path"].Text(defaultPath), ":")
	for i, dir := range dirs {
		dirs[i] = p.absolute(top["path"], dir)
	}
	p.Path = strings.Join(dirs, ":")

	// Abs fails only without a working directory, and then nothing relative can be read.
	policyPath, _ = filepath.Abs(policyPath)
	roots := top["files"].Fields(filesKeys)
	p.scope = files.Scope{
		Read: p.roots(roots["read"]), Write: p.roots(roots["write"]), ReadOnly: top["read_only"].Bool(false),
		Hidden: slices.Concat(host.Hidden, slices.Compact([]string{policyPath, resolved(policyPath)})), Home: p.user.Home,
	}
	p.realScope = files.Scope{Read: p.allResolved(p.scope.Read), Write: p.allResolved(p.scope.Write), Hidden: slices.Concat(p.scope.Hidden, p.allResolved(p.scope.Hidden))}

	c := runner.Confinement{RunAs: runAs, Path: p.Path, Hidden: p.scope.Hidden, Scratch: host.Scratch}
	c.Sandbox = sandbox.Mode(top["sandbox"].Choice(string(sandbox.Auto), sandboxModes()...))
	c.Network = sandbox.Network(top["network"].Choice(string(sandbox.Any), string(sandbox.Any), string(sandbox.Loopback), string(sandbox.None)))
	if c.Network != sandbox.Any && c.Sandbox != sandbox.Strict {
		top["network"].Fail("only a strict sandbox can limit the network: add `sandbox: strict`")
	}
	if c.Read, c.Write = p.scope.Read, p.scope.Write; p.scope.ReadOnly {
		c.Read, c.Write = slices.Concat(c.Read, c.Write), nil
	}
	p.confinement = c
}

func sandboxModes() []string {
	return []string{string(sandbox.Auto), string(sandbox.Strict), string(sandbox.Off)}
}

func (p *Policy) roots(list *document.Node) (roots []string) {
	for _, item := range list.Items() {
		root := p.absolute(item, item.Text(""))
		if strings.Contains(root, "*") {
			item.Fail("%s is taken as a name, not a pattern: give the folder, which covers all beneath it", document.Show(root))
		}
		roots = append(roots, root)
	}
	return roots
}

func (p *Policy) absolute(node *document.Node, name string) string {
	abs := p.expandHome(name)
	if !filepath.IsAbs(abs) {
		node.Fail("%s must be a full path that starts with / or ~/; variables are not expanded", document.Show(name))
	}
	return filepath.Clean(abs)
}

func (p *Policy) expandHome(name string) string {
	if p.user.Home != "" && (name == "~" || strings.HasPrefix(name, "~/")) {
		return p.user.Home + name[1:]
	}
	return name
}

// resolved follows the links in as much of an absolute path as exists.
func resolved(abs string) string { return resolvedBy(filepath.EvalSymlinks, abs) }

func resolvedBy(realPath func(string) (string, error), abs string) string {
	if target, err := realPath(abs); err == nil {
		return target
	}
	if parent := filepath.Dir(abs); parent != abs {
		return filepath.Join(resolvedBy(realPath, parent), filepath.Base(abs))
	}
	return abs
}

func (p *Policy) allResolved(paths []string) []string {
	targets := make([]string, len(paths))
	for i, path := range paths {
		targets[i] = p.resolved(path)
	}
	return targets
}

func (p *Policy) loadCallers(top fields) {
	p.allowedCallers = loadNames(top["allowed_callers"])
	p.everyone = callerLimits{
		tools: events.Tools, readOnly: p.scope.ReadOnly, manual: p.terms.manual,
		maxCostCents: p.MaxCostCents, requestsPerS: p.MaxRequestsPerS, logBytesPerDay: p.MaxLogBytesPerDay,
	}
	p.callers = map[string]*callerLimits{}
	for _, pair := range top["callers"].Pairs() {
		own, all := pair.Value.Fields(callerKeys), p.everyone
		narrowed := func(key string, general, least, most int64) int64 {
			value := own[key].Int(general, least, most)
			if value > general {
				own[key].Fail("a caller's limit can only narrow the policy's, which is %d: raise that one first", general)
			}
			return value
		}
		limits := &callerLimits{
			tools:          all.tools,
			readOnly:       own["read_only"].Bool(false) || all.readOnly,
			manual:         isManual(own["approval_mode"]) || all.manual,
			deny:           p.loadDeny(own["deny_commands"]),
			maxCostCents:   narrowed("max_cost_cents", all.maxCostCents, 0, events.MaxCents),
			requestsPerS:   narrowed("max_requests_per_s", all.requestsPerS, 1, mostRequestsPerS),
			logBytesPerDay: narrowed("max_log_bytes_per_day", all.logBytesPerDay, 1, mostLogBytesPerDay),
		}
		if own["tools"] != nil {
			limits.tools = loadTools(own["tools"])
		}
		p.callers[loadName(pair.Key)] = limits
	}
}

func loadTools(list *document.Node) (tools []events.Tool) {
	for _, item := range list.Items() {
		tool := events.Tool(item.Word())
		if !slices.Contains(events.Tools, tool) {
			item.Fail("unknown tool %s: %s", document.Show(string(tool)), document.Nearest(string(tool), toolNames(events.Tools)))
		}
		tools = append(tools, tool)
	}
	return tools
}

func toolNames(tools []events.Tool) []string {
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = string(tool)
	}
	return names
}

func loadNames(list *document.Node) (names []string) {
	for _, item := range list.Items() {
		names = append(names, loadName(item))
	}
	return names
}

func loadName(node *document.Node) string {
	name := node.Word()
	if err := identity.CheckName(identity.Agent, name); err != nil {
		node.Fail("%v", err)
	}
	return name
}

// loadOutlets reads the keys about what leaves the device.
func (p *Policy) loadOutlets(top fields) {
	var patterns []string
	for _, item := range top["redact"].Items() {
		pattern := item.Text("")
		if _, err := text.NewRedactor([]string{pattern}); err != nil {
			item.Fail("%v", err)
		}
		patterns = append(patterns, pattern)
	}
	var err error
	if p.Redactor, err = text.NewRedactor(patterns); err != nil {
		top["redact"].Fail("%v", err)
	}
	for _, item := range top["notify"].Items() {
		p.Notify = append(p.Notify, loadNotify(item))
	}
}

func loadNotify(item *document.Node) Notify {
	if item.Kind() == document.Mapping {
		own := item.Fields(notifyKeys)
		switch {
		case len(own) != 1:
			item.Fail("give one of command and webhook")
			return Notify{}
		case own["command"] != nil:
			return Notify{Command: loadArgv(own["command"])}
		}
		item = own["webhook"]
	} else if item.Kind() == document.List {
		return Notify{Command: loadArgv(item)}
	}
	address := item.Word()
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		// The address is not repeated, since a webhook's often holds its secret.
		item.Fail("expected an http or https address, or a command as a list of words such as [notify-send, qalsh]")
	}
	return Notify{Webhook: address}
}
