package policy

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"qalsh/events/document"
	"qalsh/runner/sandbox"
)

var (
	//go:embed presets/*.yaml
	presetFiles embed.FS
	//go:embed presets/diagnostics.rules
	diagnosticRules string
	//go:embed schema.json
	schema string
)

// Schema returns a JSON Schema of the policy file, for editors.
func Schema() []byte { return []byte(schema) }

// Presets lists the presets, from the one that admits least.
func Presets() []string { return []string{"inspect", "diagnose", "workspace", "open"} }

// PresetOptions are the settings that a preset is written with. An empty one keeps its default.
type PresetOptions struct {
	Workdir, RunAs, Sandbox string
	// Path is the PATH at set-up, which only the workspace preset records.
	Path string
}

// Preset returns a commented policy file.
func Preset(name string, options PresetOptions) ([]byte, error) {
	if !slices.Contains(Presets(), name) {
		return nil, fmt.Errorf("there is no preset %s: choose one of %s", document.Show(name), strings.Join(Presets(), ", "))
	}
	if err := options.check(name); err != nil {
		return nil, err
	}
	template, err := presetFiles.ReadFile("presets/" + name + ".yaml")
	if err != nil {
		return nil, err
	}
	setting := func(key, value, example string) string {
		if value == "" {
			return "# " + key + ": " + example
		}
		return key + ": " + quoteYAML(value)
	}
	return []byte(strings.NewReplacer(
		"{{run_as}}", setting("run_as", options.RunAs, "deploy"),
		"{{workdir}}", setting("workdir", options.Workdir, "/srv/app"),
		"{{sandbox}}", "sandbox: "+cmp.Or(options.Sandbox, string(sandbox.Auto)),
		"{{folder}}", quoteYAML(options.Workdir),
		"{{path}}", quoteYAML(cmp.Or(absoluteDirs(options.Path), defaultPath)),
		"{{diagnostics}}\n", diagnosticRules,
	).Replace(string(template))), nil
}

func (o PresetOptions) check(name string) error {
	mode := sandbox.Mode(o.Sandbox)
	switch {
	case !utf8.ValidString(o.Workdir + " " + o.RunAs):
		return errors.New("the folder and the user must be named in UTF-8, as a policy is")
	case o.Sandbox != "" && !slices.Contains(sandboxModes(), o.Sandbox):
		return fmt.Errorf("--sandbox must be one of %s, not %s", strings.Join(sandboxModes(), ", "), document.Show(o.Sandbox))
	case o.Workdir != "" && !filepath.IsAbs(o.Workdir):
		return fmt.Errorf("--workdir must be a full path, not %s", document.Show(o.Workdir))
	case name == "workspace" && o.Workdir == "":
		return errors.New("the workspace preset needs its folder: add --workdir DIR")
	case name == "workspace" && mode != "" && mode != sandbox.Strict:
		return errors.New("the workspace preset is held to its folder by the strict sandbox: leave out --sandbox, or choose the open preset")
	case name == "open" && (mode == sandbox.Strict || o.RunAs == "" && mode != sandbox.Off):
		return errors.New("the open preset runs any command anywhere, so it needs --run-as another user, or --sandbox off to accept " +
			"that commands can reach qalsh's own keys; for a strict sandbox choose the workspace preset")
	}
	return nil
}

// absoluteDirs drops the entries of a PATH that depend on the working directory, and repeats.
func absoluteDirs(path string) string {
	var dirs []string
	for dir := range strings.SplitSeq(path, ":") {
		if filepath.IsAbs(dir) && utf8.ValidString(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
