" Copy to ~/.vim/plugin/. For a file in a workspace, :make then runs in that workspace.

function! s:Enter(path) abort
  " The outermost match, since a workspace can hold a file named .ctl too.
  let end = matchend(a:path, '/workspace/')
  while end >= 0 && !filereadable(fnamemodify(a:path[: end - 2], ':h:h') . '/.ctl')
    let end = matchend(a:path, '/workspace/', end - 1)
  endwhile
  if end < 0
    return
  endif
  let b:sbxfs_root = a:path[: end - 2]

  " The workspace wrote this text. An open swap file would keep it awake.
  setlocal nomodeline noswapfile
endfunction

" Run from workspace/, where the compiler's /workspace/src/a.c is ./src/a.c.
function! s:Prepare() abort
  if exists('b:sbxfs_root')
    execute 'lcd' fnameescape(b:sbxfs_root)
    let &l:makeprg = 'sbxctl run make $* 2>&1 \| sed s,/workspace/,./,'
  endif
endfunction

augroup sbxfs
  autocmd!
  autocmd BufReadPre,BufNewFile */workspace/* call s:Enter(expand('<afile>:p'))
  autocmd BufEnter */workspace/* call s:Prepare()
augroup END
