package files

import (
	"path"
	"slices"
	"strings"
)

// Writing to these makes a later shell, ssh or git run what was written, and so
// would widen the menu. The first list holds in every folder, since any may be a home.
var (
	protectedInHome = []string{
		".profile", ".bashrc", ".bashrc.d", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
		".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".kshrc", ".mkshrc", ".shrc",
		".cshrc", ".tcshrc", ".login", ".logout", ".pam_environment", ".config/fish",
		".ssh", ".gitconfig", ".config/git",
	}
	protectedInSystem = []string{
		"/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bashrc", "/etc/environment",
		"/etc/zsh", "/etc/zshenv", "/etc/zprofile", "/etc/zshrc", "/etc/fish", "/etc/csh.cshrc", "/etc/csh.login",
		"/etc/ssh", "/etc/gitconfig",
	}
	// A commondir file sends git to another folder for its hooks and config.
	protectedInGit = []string{"hooks", "config", "config.worktree", "commondir"}
)

// protectedPart returns the longest prefix of abs that is a protected file or folder, or "".
func protectedPart(abs string) string {
	for part := abs; len(part) > 1; part = path.Dir(part) {
		// Some file systems ignore case.
		lower := strings.ToLower(part)
		// A file named .git, like commondir, points git elsewhere.
		if isProtected(lower) || part == abs && path.Base(lower) == ".git" {
			return part
		}
	}
	return ""
}

func isProtected(abs string) bool {
	dir, name := path.Split(abs)
	if slices.Contains(protectedInGit, name) {
		// In a repository, bare or not, or in one of its submodules or worktrees.
		return strings.HasSuffix(dir, ".git/") || strings.Contains(dir, ".git/modules/") || strings.Contains(dir, ".git/worktrees/")
	}
	return slices.Contains(protectedInSystem, abs) || slices.ContainsFunc(protectedInHome, func(protected string) bool {
		parent, found := strings.CutSuffix(abs, protected)
		return found && strings.HasSuffix(parent, "/")
	})
}

// namedByRoot reports whether abs may be written despite its protected prefix:
// there is none, or a root that holds abs is that prefix or lies beneath it.
func namedByRoot(abs, protected string, roots []string) bool {
	return protected == "" || slices.ContainsFunc(roots, func(root string) bool {
		return within(abs, root) && within(path.Clean(root), protected)
	})
}
