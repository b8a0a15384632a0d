package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	// systemFolders are read-only in every strict sandbox.
	systemFolders = []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix/store"}
	// kernelFolders are read-only whatever the roots say.
	kernelFolders = []string{"/proc", "/sys"}
	// kernelSecrets are the parts of those that show root more than they show others.
	kernelSecrets = []string{"/sys/firmware", "/sys/fs/bpf", "/sys/fs/pstore", "/sys/kernel/debug", "/sys/kernel/security", "/sys/kernel/tracing"}
	// settingsFolders are searched for what only their owner or group may read.
	settingsFolders  = []string{"/etc", "/usr/local/etc"}
	temporaryFolders = []string{"/tmp", "/var/tmp", "/dev/shm"}
	harmlessDevices  = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
)

// resolverFile is often a link into /run, which the sandbox otherwise lacks.
const resolverFile = "/etc/resolv.conf"

// view is the part of the machine's file system that a strict sandbox shows, by real paths.
type view struct {
	read, write []string
	hidden      []string
	links       []Layer
}

func planStrict(box Box, spec Spec, watch *Watch) ([]Box, error) {
	if box.Landlock < landlockScopes {
		return nil, fmt.Errorf("sandbox: strict needs Landlock ABI %d (Linux 6.12, with landlock in its lsm= list), and this kernel has %d; "+
			"use a later kernel, or confine commands with run_as", landlockScopes, box.Landlock)
	}
	scratch, err := makeScratch(spec)
	if err != nil {
		return nil, fmt.Errorf("cannot make the sandbox's scratch folder: %w", err)
	}
	tools, env := toolchains(spec.Path, spec.Home)
	watch.add(scratch, resolverFile)
	watch.add(outermost(spec.Write)...)
	watch.add(outermost(spec.Read)...)

	v := view{hidden: realPaths(spec.Hidden)}
	changeable := realPaths(outermost(spec.Write))
	for _, path := range outermost(spec.Hidden) {
		if follow(path).hasLinkIn(changeable) {
			return nil, fmt.Errorf("%s is reached through a link that commands could replace; narrow files.write, or name the real path", path)
		}
	}
	v.write = outermost(v.reach(spec.Write, changeable))
	named := v.reach(spec.Read, changeable)
	system := v.reach(slices.Concat(systemFolders, tools, []string{resolverFile}), changeable)
	v.read = slices.DeleteFunc(outermost(slices.Concat(named, system)), func(path string) bool { return withinAny(path, v.write) })

	covered := slices.DeleteFunc(slices.Concat(v.hidden, secrets(slices.Concat(named, v.write))), func(path string) bool { return !v.shows(path) })
	watch.add(covered...)
	watch.addLinked(spec.Hidden)
	box.Layers = v.layers(scratch, outermost(slices.Concat(covered, kernelSecrets, spec.Cgroups)))
	box.Home, box.Env = scratchHome, append(env, "TMPDIR="+scratchTemp, "XDG_CACHE_HOME="+scratchCache)

	boxes := []Box{box.by(ByNamespace, os.Geteuid() != 0)}
	if os.Geteuid() == 0 && !box.OtherUser {
		boxes = append(boxes, box.by(ByNamespace, true)) // root in a container
	}
	return boxes, nil
}

// reach returns the real paths of those roots that can be shown, and keeps the
// links that lead to them. A link in a changeable folder is not followed: a
// command could have aimed it anywhere.
func (v *view) reach(roots, changeable []string) []string {
	var reached []string
	for _, root := range spreadRoot(roots) {
		found := follow(root)
		_, err := os.Stat(found.real)
		special := found.real == "/" || withinAny(found.real, kernelFolders) || within(found.real, "/dev") && !within(found.real, "/dev/shm")
		if err != nil || special || withinAny(found.real, v.hidden) || found.hasLinkIn(changeable) {
			continue
		}
		reached, v.links = append(reached, found.real), append(v.links, found.links...)
	}
	return reached
}

// spreadRoot replaces / with what it holds, since the sandbox has a / of its own.
func spreadRoot(roots []string) []string {
	roots = slices.DeleteFunc(slices.Clone(roots), func(root string) bool { return !filepath.IsAbs(root) })
	if slices.Contains(roots, "/") {
		top, _ := filepath.Glob("/*") // the pattern is valid
		roots = append(roots, top...)
	}
	return roots
}

func (v *view) shows(path string) bool { return withinAny(path, v.read) || withinAny(path, v.write) }

// secrets lists the settings that this user can read and others cannot. Root
// owns them, so it needs no capability. A root that names one leaves it out.
func secrets(roots []string) []string {
	var found []string
	for _, folder := range settingsFolders {
		named := slices.DeleteFunc(slices.Clone(roots), func(root string) bool { return root == folder || !within(root, folder) })
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Type() == fs.ModeSymlink || withinAny(path, named) || holdsAny(path, named) {
				return nil
			}
			access, skip := uint32(unix.R_OK), error(nil)
			if entry.IsDir() {
				access, skip = unix.X_OK, fs.SkipDir
			}
			// The bits of access(2) are those of a mode's last digit.
			if info, err := entry.Info(); err != nil || uint32(info.Mode())&access != 0 || unix.Access(path, access) != nil {
				return nil
			}
			found = append(found, path)
			return skip
		})
	}
	return found
}

func (v *view) layers(scratch string, covered []string) []Layer {
	layers := []Layer{
		{Kind: writable, Path: scratchMount, Source: scratch},
		{Kind: terminals, Path: "/dev/pts"},
		{Kind: link, Path: "/dev/ptmx", Source: "pts/ptmx"},
		{Kind: link, Path: "/dev/fd", Source: "/proc/self/fd"},
		{Kind: link, Path: "/dev/stdin", Source: "fd/0"},
		{Kind: link, Path: "/dev/stdout", Source: "fd/1"},
		{Kind: link, Path: "/dev/stderr", Source: "fd/2"},
	}
	add := func(kind LayerKind, paths ...string) {
		for _, path := range paths {
			layers = append(layers, Layer{Kind: kind, Path: path, Source: path})
		}
	}
	add(device, harmlessDevices...)
	add(readable, slices.Concat(kernelFolders, v.read)...)
	add(writable, v.write...)
	add(blank, covered...)
	for _, l := range v.links {
		if !v.shows(l.Path) {
			layers = append(layers, l)
		}
	}
	for _, folder := range temporaryFolders {
		if v.shows(folder) {
			continue
		}
		// What leads down to a root must not take writes that would seem to have reached the machine.
		for _, root := range slices.Concat(v.read, v.write) {
			if rest, ok := strings.CutPrefix(filepath.Dir(root), folder+"/"); ok {
				top, _, _ := strings.Cut(rest, "/")
				add(scaffold, filepath.Join(folder, top))
			}
		}
		add(temporary, folder)
	}
	// A folder above a hidden path could be renamed, and a forgery put in its place. A mount point cannot.
	for _, path := range v.hidden {
		for dir := filepath.Dir(path); dir != "/" && withinAny(filepath.Dir(dir), v.write); dir = filepath.Dir(dir) {
			add(pinned, dir)
		}
	}
	slices.SortStableFunc(layers, func(a, b Layer) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(layers, func(a, b Layer) bool { return a.Path == b.Path })
}
