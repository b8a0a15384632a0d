package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"qalsh/events/text"
)

// maxJumps bounds a route, which a configuration can make circular.
const maxJumps = 8

// Target says how a host is reached.
type Target struct {
	// Destination is [USER@]HOST[:PORT], where HOST may be an alias.
	Destination string `json:"destination"`
	// Home is the local folder that holds .ssh.
	Home string `json:"home"`
	// Config and KnownHosts, if set, are read in place of the user's own.
	Config     string `json:"config,omitempty"`
	KnownHosts string `json:"known_hosts,omitempty"`
}

// hop is one host on the way, with its settings as `ssh -G` prints them.
type hop struct {
	alias    string
	home     string
	settings map[string][]string
}

// setting is a key of ssh_config, and the value that means it is not in use.
type setting struct{ name, off string }

var (
	// unsupported settings decide who is trusted or how the host is reached, so going on without them would be wrong.
	unsupported = []setting{
		{"PKCS11Provider", ""}, {"KnownHostsCommand", ""}, {"RevokedHostKeys", ""}, {"BindInterface", ""},
		{"ProxyUseFdpass", "no"}, {"HostbasedAuthentication", "no"}, {"GSSAPIKeyExchange", "no"}, {"RemoteCommand", ""},
	}
	// unapplied settings are left out on purpose, and named.
	unapplied = []setting{
		{"ForwardAgent", "no"}, {"ForwardX11", "no"}, {"LocalForward", ""}, {"RemoteForward", ""}, {"DynamicForward", ""},
		{"Tunnel", "false"}, {"SetEnv", ""}, {"LocalCommand", ""}, {"ControlPath", ""}, {"Compression", "no"},
		{"VerifyHostKeyDNS", "false"}, {"CheckHostIP", "no"}, {"RequiredRSASize", "1024"}, {"NoHostAuthenticationForLocalhost", "no"},
	}
)

// route returns the jump hosts, in order, and then the destination.
func (t Target) route(ctx context.Context) ([]*hop, error) {
	last, err := t.resolve(ctx, t.Destination)
	if err != nil {
		return nil, err
	}
	// As in ssh, only the first jump's own ProxyJump counts.
	for route := []*hop{last}; len(route) <= maxJumps; {
		jumps := route[0].get("proxyjump")
		if jumps == "" {
			return route, nil
		}
		for _, jump := range slices.Backward(strings.Split(jumps, ",")) {
			h, err := t.resolve(ctx, jump)
			if err != nil {
				return nil, err
			}
			route = slices.Insert(route, 0, h)
		}
	}
	return nil, fmt.Errorf("ProxyJump leads through more than %d hosts: look for a jump host that jumps through itself", maxJumps)
}

// resolve has ssh itself read the configuration, so that Include, Match and tokens mean what they do there.
func (t Target) resolve(ctx context.Context, destination string) (*hop, error) {
	account, host, port, err := splitDestination(destination)
	if err != nil {
		return nil, err
	}
	h := &hop{alias: host, home: t.Home, settings: map[string][]string{}}
	own := filepath.Join(t.Home, ".ssh", "config")
	_, noConfig := os.Stat(own)
	args := []string{"-G", "-T"}
	switch { // ssh finds its files by the user database, and not by $HOME
	case t.Config != "":
		args = append(args, "-F", t.Config)
	case t.Home != localUser().HomeDir && noConfig == nil:
		args = append(args, "-F", own)
	case t.Home != localUser().HomeDir:
		args = append(args, "-F", os.DevNull)
	}
	if account != "" {
		args = append(args, "-l", account)
	}
	if port != "" {
		args = append(args, "-p", port)
	}
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, "ssh", append(args, "--", host)...)
	command.Env, command.Stderr, command.WaitDelay = append(os.Environ(), "HOME="+t.Home), &complaint, time.Second
	printed, err := command.Output()
	switch absent := errors.Is(err, exec.ErrNotFound); {
	case absent && t.Config == "" && noConfig != nil:
		printed = fmt.Appendf(nil, "user %s\nhostname %s\nport %s\n%s", cmp.Or(account, localUser().Username), host, cmp.Or(port, "22"), defaultFiles)
	case absent:
		return nil, fmt.Errorf("reading %s needs the ssh program: install OpenSSH's client", cmp.Or(t.Config, own))
	case err != nil:
		return nil, fmt.Errorf("ssh cannot read its configuration for %s: %s", text.Quote(host), text.Visible(cmp.Or(strings.TrimSpace(complaint.String()), err.Error())))
	}
	for entry := range strings.Lines(string(printed)) {
		key, value, _ := strings.Cut(strings.TrimSpace(entry), " ")
		h.settings[key] = append(h.settings[key], value)
	}
	if names := h.inUse(unsupported); len(names) > 0 {
		return nil, fmt.Errorf("ssh_config sets %s for %s, which qalsh does not support: unset it for this host, or give --ssh-config another file",
			strings.Join(names, " and "), text.Quote(host))
	}
	return h, nil
}

const defaultFiles = `identityfile ~/.ssh/id_rsa
identityfile ~/.ssh/id_ecdsa
identityfile ~/.ssh/id_ed25519
userknownhostsfile ~/.ssh/known_hosts
globalknownhostsfile /etc/ssh/ssh_known_hosts`

func splitDestination(destination string) (account, host, port string, err error) {
	host = strings.TrimPrefix(destination, "ssh://")
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		account, host = host[:at], host[at+1:]
	}
	if strings.Contains(account, ":") {
		return "", "", "", errors.New("an SSH destination takes no password: write USER@HOST:PORT, and use `qalsh vault add`")
	}
	if name, digits, err := net.SplitHostPort(host); err == nil {
		host, port = name, digits
	}
	host = strings.Trim(host, "[]")
	number, err := strconv.ParseUint(cmp.Or(port, "22"), 10, 16)
	odd := func(r rune) bool { return r <= ' ' || strings.ContainsRune("'\"`$\\;&|<>(){}/,", r) } // a ProxyCommand gives both to a shell
	if err != nil || number == 0 || host == "" || host[0] == '-' || strings.ContainsFunc(account+host, odd) {
		return "", "", "", fmt.Errorf("%s is not an SSH destination: write USER@HOST:PORT, or an alias from ssh_config", text.Quote(destination))
	}
	return account, host, port, nil
}

func localUser() *user.User {
	if own, err := user.Current(); err == nil {
		return own
	}
	return &user.User{}
}

// get returns a setting, or "" if it is none.
func (h *hop) get(key string) string {
	if values := h.settings[key]; len(values) > 0 && values[0] != "none" {
		return values[0]
	}
	return ""
}

func (h *hop) allows(key string) bool { return h.get(key) != "no" && h.get(key) != "false" }

func (h *hop) number(key string, otherwise int) int {
	n, _ := strconv.Atoi(h.get(key)) // ssh has checked it
	return cmp.Or(n, otherwise)
}

func (h *hop) address() string { return net.JoinHostPort(h.get("hostname"), h.get("port")) }

func (h *hop) String() string { return text.Visible(h.get("user") + "@" + h.address()) }

func (h *hop) inUse(settings []setting) (names []string) {
	for _, s := range settings {
		if value := h.get(strings.ToLower(s.name)); value != "" && value != s.off {
			names = append(names, s.name)
		}
	}
	return names
}

// warnings name the settings that are not applied.
func (h *hop) warnings() []string {
	names := h.inUse(unapplied)
	if !slices.Contains([]string{"", "ask", "true"}, h.get("stricthostkeychecking")) {
		names = append(names, "StrictHostKeyChecking")
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("ssh_config sets %s for %s, which qalsh does not apply", strings.Join(names, ", "), text.Quote(h.alias))}
}

// algorithms keeps those of ours that a setting lists, in our order.
func (h *hop) algorithms(key string, ours []string) ([]string, error) {
	if h.get(key) == "" {
		return ours, nil
	}
	listed := strings.Split(h.get(key), ",")
	kept := slices.DeleteFunc(slices.Clone(ours), func(name string) bool { return !slices.Contains(listed, name) })
	if len(kept) == 0 {
		return nil, fmt.Errorf("ssh_config's %s for %s lists none that qalsh supports, which are %s", key, text.Quote(h.alias), strings.Join(ours, ","))
	}
	return kept, nil
}

// tokens fills in ssh_config's % tokens.
func (h *hop) tokens(value string) string {
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	return strings.NewReplacer(
		"%%", "%", "%d", h.home, "%h", h.get("hostname"), "%n", h.alias, "%p", h.get("port"), "%r", h.get("user"),
		"%u", localUser().Username, "%i", strconv.Itoa(os.Getuid()), "%l", machine, "%L", short, "%k", cmp.Or(h.get("hostkeyalias"), h.alias),
	).Replace(value)
}

// file makes a setting's value a path.
func (h *hop) file(value string) string {
	// ssh has filled in some tildes already, from the user database.
	if rest, found := strings.CutPrefix(value, localUser().HomeDir+"/.ssh/"); found {
		value = "~/.ssh/" + rest
	}
	if rest, found := strings.CutPrefix(value, "~/"); found {
		value = "%d/" + rest
	}
	return h.tokens(os.ExpandEnv(value))
}
