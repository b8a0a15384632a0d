package programs

import (
	"path"
	"strings"
	"sync"
)

// reach is the way in which a program comes to run code of its caller's choice.
type reach int

const (
	// byScript: it runs the file that its first operand names, or else its input.
	byScript reach = iota + 1
	// byAnything: its input, its options and its operands can each start a program.
	byAnything
	// byOperand: an operand or an option can hold code.
	byOperand
	// byOption: only certain options start a program.
	byOption
	// bySubcommand: only certain subcommands do.
	bySubcommand
	// byProject: it runs what the files in the working directory say, and its arguments can add to that.
	byProject
	// byRareOption: a harmless tool with an option that starts a program. Escape keeps that option out.
	byRareOption
	// byWriting: it starts nothing, but can overwrite what others start.
	byWriting
)

type program struct {
	reach reach
	// through lists the options or subcommands that start a program.
	through string
	// valued lists the options, before a script or subcommand, that take the next word.
	valued string
}

var known = sync.OnceValue(func() map[string]program {
	const containers = "run exec create start build buildx cp compose container service stack plugin import load commit debug"
	table := map[string]program{}
	for names, p := range map[string]program{
		"sh bash rbash dash ash zsh ksh mksh csh tcsh fish source .": {reach: byScript, valued: "-o -O"},
		"python pypy": {reach: byScript, through: "-c -m", valued: "-W -X"},
		"perl ruby node nodejs php lua luajit tclsh wish expect Rscript julia java groovy pwsh guile ts-node tsx": {
			reach: byScript, through: "-e -E -r -p --eval --print", valued: "-I -cp -classpath",
		},
		"awk gawk mawk nawk": {reach: byScript, valued: "-F -v"},
		"vi vim view nvim ex ed emacs nano gdb lldb sqlite psql mysql mariadb mongosh irb ipython R dc m4 ftp sftp lftp " +
			"tmux screen at batch crontab parallel su runuser script ssh": {reach: byAnything},
		"sed socat npx uvx pipx ansible ansible-playbook bwrap start-stop-daemon run-parts ld.so perf bpftrace sg newgrp " +
			"deno bun capsh setarch gcc g++ cc clang": {reach: byOperand},
		"find":                       {reach: byOption, through: findRuns},
		"fd fdfind":                  {reach: byOption, through: "-x -X --exec --exec-batch"},
		"tar":                        {reach: byOption, through: "-I -F --use-compress-program --to-command --checkpoint-action --info-script --new-volume-script --rsh-command"},
		"rsync":                      {reach: byOption, through: "-e --rsh --rsync-path"},
		"scp":                        {reach: byOption, through: "-S -o -F -D"},
		"zip":                        {reach: byOption, through: "-TT --unzip-command"},
		"man":                        {reach: byOption, through: "-P -H -C --pager --html --config-file"},
		"tcpdump":                    {reach: byOption, through: "-z"},
		"nmap":                       {reach: byOption, through: "--script"},
		"nc ncat netcat":             {reach: byOption, through: "-e -c --exec --sh-exec --lua-exec"},
		"wget":                       {reach: byOption, through: "-e --execute --use-askpass --config"},
		"apt apt-get":                {reach: byOption, through: "-o -c --option --config-file"},
		"dpkg":                       {reach: byOption, through: "-i --install --pre-invoke --post-invoke"},
		"rpm":                        {reach: byOption, through: "-i -E --install --eval --pipe"},
		"docker podman":              {reach: bySubcommand, through: containers, valued: "-H -c -l --host --context --config --log-level"},
		"docker-compose":             {reach: bySubcommand, through: "run exec up build create cp", valued: "-f -p --file --project-name"},
		"kubectl":                    {reach: bySubcommand, through: "run exec apply create debug edit patch replace cp config", valued: "-n --namespace --context --kubeconfig"},
		"systemctl":                  {reach: bySubcommand, through: "link edit enable set-environment import-environment switch-root", valued: "-H -M -t -p -n -o"},
		"ip":                         {reach: bySubcommand, through: "netns vrf", valued: "-n -f"},
		"dnf yum snap":               {reach: bySubcommand, through: "install reinstall localinstall shell run"},
		"pip gem":                    {reach: bySubcommand, through: "install download wheel exec config"},
		"sort":                       {reach: byRareOption, through: "--compress-program"},
		"split":                      {reach: byRareOption, through: "--filter"},
		"sdiff diff3":                {reach: byRareOption, through: "--diff-program"},
		"rg":                         {reach: byRareOption, through: "--pre --hostname-bin"},
		"install":                    {reach: byRareOption, through: "--strip-program"},
		"cp mv ln tee dd curl patch": {reach: byWriting},
		"git": {
			reach: bySubcommand, valued: "-C -c --git-dir --work-tree --namespace",
			through: "config clone fetch pull push ls-remote fetch-pack send-pack remote-ext rebase bisect submodule grep difftool " +
				"mergetool merge-index filter-branch archive daemon send-email instaweb for-each-repo hook init help web--browse",
		},
		"make gmake just rake npm yarn pnpm go cargo mvn gradle ant cmake ninja meson bazel tox nox pytest poetry uv " +
			"bundle composer dotnet mix terraform vagrant": {reach: byProject},
	} {
		for name := range strings.SplitSeq(names, " ") {
			table[name] = p
		}
	}
	return table
})

// lookup finds a program by any of its names: /usr/bin/python3.12 is python.
func lookup(word string) (program, bool) {
	name := path.Base(word)
	if p, found := known()[name]; found {
		return p, true
	}
	if strings.HasPrefix(name, "ld-linux") || strings.HasPrefix(name, "ld-musl") {
		name = "ld.so"
	}
	p, found := known()[strings.TrimRight(name, "0123456789.-")]
	return p, found
}

// Escape returns the index of a word that makes a harmless tool start a program
// or overwrite one, such as sort's --compress-program, or 0.
func Escape(program string, argv []string) int {
	p, _ := lookup(program)
	if path.Base(program) == "git" {
		p.through = "--output" // of log, show and diff
	} else if p.reach != byRareOption {
		return 0
	}
	for i, word := range argv {
		if name, _, _ := strings.Cut(word, "="); strings.HasPrefix(name, "--") && abbreviates(p.through, name) {
			return i
		}
	}
	return 0
}

// IgnoresDoubleDash reports whether a program still reads options after --.
func IgnoresDoubleDash(word string) bool {
	return listed("find openssl ffmpeg ffprobe ip tc gcc g++ cc clang java convert magick sqlite3 zip unzip ps", path.Base(word))
}

// IsScriptName reports whether a word ends as the name of a script does.
func IsScriptName(word string) bool {
	return listed(".sh .bash .zsh .py .rb .pl .js .mjs .cjs .ts .php .lua .tcl .awk .jar .R", path.Ext(word))
}
