package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"qalsh/events/identity"
	"qalsh/stages/policy"
)

// DefaultPreset is the policy of a device that is given none.
const DefaultPreset = "inspect"

// InitOptions chooses a device's policy: a file, or a preset with its settings.
type InitOptions struct {
	PolicyFile                      string
	Preset, Workdir, RunAs, Sandbox string
}

// Init creates a device's keys and policy. A policy file is linked to, not
// copied, so that an edit holds under either name.
func Init(home identity.Home, name string, options InitOptions) (identity.Public, error) {
	return place{home, name}.create(options, settings{})
}

func (p place) create(options InitOptions, s settings) (identity.Public, error) {
	if err := identity.CheckName(identity.Device, p.name); err != nil {
		return identity.Public{}, err
	}
	if p.home.Has(identity.Device, p.name) {
		return identity.Public{}, fmt.Errorf("device %s is already in %s; choose another name, or change its policy with `qalsh policy preset`", p.name, p.home)
	}
	placePolicy, err := p.preparePolicy(options)
	if err != nil {
		return identity.Public{}, err
	}
	if err := os.MkdirAll(p.path(""), 0o700); err != nil {
		return identity.Public{}, err
	}
	if err := errors.Join(placePolicy(), p.saveSettings(s)); err != nil {
		return identity.Public{}, err
	}
	// The key comes last: a device exists once it has one.
	secret, err := p.home.AdoptDevice(p.name, identity.NewSecret(), p.isDirect())
	if err != nil {
		return identity.Public{}, err
	}
	return secret.Public(), nil
}

// preparePolicy checks the policy that a new device will have, and returns what puts it in place.
func (p place) preparePolicy(options InitOptions) (func() error, error) {
	if existing := p.watch(settings{}).Current(); p.hasPolicyFile() {
		if options != (InitOptions{}) {
			return nil, fmt.Errorf("a policy for %s is already in %s: move it away, or leave out the policy flags to use it", p.name, filepath.Dir(p.path("")))
		}
		return func() error { return nil }, existing.Err
	}
	if options.PolicyFile == "" {
		text, err := p.renderPreset(options)
		return func() error { return identity.WriteFile(p.policyFile(".yaml"), text) }, err
	}
	if options != (InitOptions{PolicyFile: options.PolicyFile}) {
		return nil, errors.New("--policy cannot be combined with --preset, --workdir, --run-as or --sandbox: set workdir, run_as and sandbox in the file")
	}
	target, err := filepath.Abs(options.PolicyFile)
	if err != nil {
		return nil, err
	}
	extension := ".yaml"
	if filepath.Ext(target) == ".json" {
		extension = ".json"
	}
	return func() error { return os.Symlink(target, p.policyFile(extension)) }, p.watch(settings{PolicyFile: target}).Current().Err
}

func (p place) hasPolicyFile() bool {
	_, yamlErr := os.Lstat(p.policyFile(".yaml"))
	_, jsonErr := os.Lstat(p.policyFile(".json"))
	return yamlErr == nil || jsonErr == nil
}

// renderPreset returns a preset's text, once it is known to load on this device.
func (p place) renderPreset(options InitOptions) ([]byte, error) {
	chosen := policy.PresetOptions{RunAs: options.RunAs, Sandbox: options.Sandbox, Path: os.Getenv("PATH")}
	if p.isDirect() {
		chosen = directPreset(options)
	} else if options.Workdir != "" {
		var err error
		if chosen.Workdir, err = realFolder(options.Workdir); err != nil {
			return nil, err
		}
	}
	text, err := policy.Preset(cmp.Or(options.Preset, DefaultPreset), chosen)
	if err != nil {
		return nil, err
	}
	_, err = policy.Parse(p.policyFile(".yaml"), text, PolicyHost(p.home, p.name))
	return text, err
}

func realFolder(dir string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(absolute); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder: create it first", absolute)
	}
	return filepath.EvalSymlinks(absolute)
}

// SetPreset replaces a device's policy with a preset, and returns where the former one is kept.
func SetPreset(home identity.Home, name string, options InitOptions) (backup string, err error) {
	p := place{home, name}
	if _, err := home.Load(identity.Device, name); err != nil {
		return "", err
	}
	s, err := p.settings()
	if err != nil {
		return "", err
	}
	if s.PolicyFile != "" {
		return "", fmt.Errorf("%s was last served with --policy %s: edit that file, or serve the device without the flag", name, s.PolicyFile)
	}
	text, err := p.renderPreset(options)
	if err != nil {
		return "", err
	}
	for _, extension := range []string{".json", ".yaml"} {
		kept := p.path("policy-" + time.Now().UTC().Format("20060102-150405.000") + extension)
		switch err := os.Link(p.policyFile(extension), kept); {
		case err == nil:
			backup = kept
		case !errors.Is(err, fs.ErrNotExist):
			return "", err
		}
	}
	if err := identity.WriteFile(p.policyFile(".yaml"), text); err != nil {
		return "", err
	}
	if err := os.Remove(p.policyFile(".json")); !errors.Is(err, fs.ErrNotExist) {
		return backup, err
	}
	return backup, nil
}
